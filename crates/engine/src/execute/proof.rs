//! Proves that the cluster's network works. Pause pods lend their network namespaces, and the agents probe
//! from inside them, so no other image is needed.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use futures_util::future::{join_all, try_join_all};
use kubeplant_core::Finding;
use kubeplant_core::plan::Proof;
use kubeplant_core::render::proof::{self, LABEL, NAMESPACE, PORT};
use kubeplant_protocol::{Place, Probe, Request, Response};
use serde_json::Value;

use super::Job;
use crate::clients::kube::path_of;
use crate::failure::{Failure, Result};
use crate::gates::{Seen, Watch};

/// Enough for several full-size packets, so that a wrong MTU shows.
const ECHO_BYTES: u32 = 16 << 10;
/// A probe that comes before kube-proxy's rules is lost. So the first is given up soon, and each next has longer.
const FIRST_PROBE_MS: u32 = 100;
const PROBE_MS: u32 = 1000;
/// After their API server was away, the kubelet and CoreDNS wait up to 60 s before they list and watch again.
const CATCH_UP_SECONDS: u64 = 90;

struct Pod<'a> {
    job: Job<'a>,
    /// One of each family that is to be proved, IPv4 first.
    ips: Vec<IpAddr>,
}

fn address(value: &Value) -> Option<IpAddr> {
    value.as_str()?.parse().ok()
}

/// Each pod's number and host. A lone node gets two.
fn places(proof: &Proof) -> impl Iterator<Item = (usize, &String)> {
    proof.hosts.iter().cycle().take(proof.hosts.len().max(2)).enumerate()
}

impl Job<'_> {
    pub(super) async fn prove(&self, proof: &Proof) -> Result {
        let proven = self.probe(proof).await;
        let cleared = self.clear_proof().await;
        proven.and(cleared)
    }

    /// Whatever fails here is left to the proof, which asks for the same.
    pub(super) async fn prepare_proof(&self, proof: &Proof) {
        let service = proof::service(&self.run.proof, proof.dual_stack);
        let pods = places(proof).map(|(index, host)| self.ask_for_pod(index, host));
        let _ = tokio::join!(self.apply(&service), join_all(pods));
    }

    async fn probe(&self, proof: &Proof) -> Result {
        let service = proof::service(&self.run.proof, proof.dual_stack);
        let created = self.request(async |kube| kube.apply(&service).await).await?;
        let service_ip = address(&created["spec"]["clusterIP"])
            .ok_or_else(|| Failure::new("the proof's Service got no address"))?;
        let name = format!(
            "{}.{NAMESPACE}.svc.{}",
            service["metadata"]["name"].as_str().unwrap_or_default(),
            proof.domain
        );

        let pods =
            try_join_all(places(proof).map(|(index, host)| self.start_pod(proof, index, host))).await?;
        let any: IpAddr = if proof.dual_stack || service_ip.is_ipv6() {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        let serve = Probe::Serve { at: (any, PORT).into() };
        let _listeners =
            try_join_all(pods.iter().map(|pod| pod.job.remote.connection.open(pod.request(serve.clone()))))
                .await?;

        let service_ips = created["spec"]["clusterIPs"].as_array().into_iter().flatten().filter_map(address);
        for (family, service) in [service_ip].into_iter().chain(service_ips.skip(1)).enumerate() {
            let ring = pods.iter().zip(pods.iter().cycle().skip(1));
            try_join_all(ring.map(|(from, to)| from.reaches_pod(to, family))).await?;
            try_join_all(pods.iter().map(|pod| pod.reaches_service(service, family))).await?;
        }
        try_join_all(pods.iter().map(|pod| pod.resolves(proof.dns, &name, service_ip))).await?;
        Ok(())
    }

    /// Returns the pod as the API server has it.
    async fn ask_for_pod(&self, index: usize, host: &str) -> Result<Value> {
        let (job, kube) = (self.run.job(self.step, host)?, self.kube().await?);
        let pod = proof::pod(&self.run.proof, index, &job.host.node_name, &job.host.pause_image());
        // It is refused until the controller manager has made the namespace's service account.
        let taken = async || match kube.get(&path_of(&pod)?).await? {
            Some(live) => Ok(live),
            None => Ok(kube.apply(&pod).await?),
        };
        job.until("the API server takes a pod", Watch::nothing().for_seconds(60), taken).await
    }

    async fn start_pod(&self, proof: &Proof, index: usize, host: &str) -> Result<Pod<'_>> {
        let (job, kube) = (self.run.job(self.step, host)?, self.kube().await?);
        let path = path_of(&self.ask_for_pod(index, host).await?)?;
        let running = async || {
            let live = kube.get(&path).await?.unwrap_or_default();
            match address(&live["status"]["podIP"]) {
                Some(ip) => Ok((ip, live)),
                None => Err(job.why_not_running(&live).await),
            }
        };
        let (ip, live) =
            job.until("a pod gets an address", Watch::node(job.host).for_seconds(120), running).await?;
        let mut ips = vec![ip];
        if proof.dual_stack {
            let all = live["status"]["podIPs"].as_array().into_iter().flatten();
            let finding =
                Finding::error("cni.pods-unreachable", "ipv6_stack is true, but a pod got no IPv6 address")
                    .fix("have the pod network give out addresses from kube_pods_subnet_ipv6");
            ips.push(
                all.filter_map(|own| address(&own["ip"])).find(IpAddr::is_ipv6).ok_or(finding.on(host))?,
            );
        }
        Ok(Pod { job, ips })
    }

    /// Removes what this proof made, and what an interrupted one left.
    async fn clear_proof(&self) -> Result {
        let list = async |kind: &str| {
            let path = format!("/api/v1/namespaces/{NAMESPACE}/{kind}?labelSelector={LABEL}");
            self.request(async |kube| kube.list(&path).await).await
        };
        let objects = try_join_all(["services", "pods"].map(list)).await?.concat();
        // A kubelet takes seconds to confirm the end of a pod, so its runtime is told directly.
        let remove =
            async |object| self.request(async |kube| kube.delete(&path_of(object)?, Some(0)).await).await;
        try_join_all(objects.iter().map(remove)).await?;
        join_all(objects.iter().map(|object| self.end(object))).await;
        let events = objects.iter().filter_map(|object| object["metadata"]["name"].as_str());
        let events = events.map(|name| {
            format!("/api/v1/namespaces/{NAMESPACE}/events?fieldSelector=involvedObject.name%3D{name}")
        });
        try_join_all(events.map(async |path| self.delete(&path).await)).await.map(drop)
    }

    /// Ends the pod's container. On a node that is down, the kubelet ends it when it is back.
    async fn end(&self, pod: &Value) -> Option<()> {
        let host = self.run.spec.nodes().find(|host| pod["spec"]["nodeName"] == *host.node_name)?;
        let cri = self.run.fleet.remote(&host.name).ok()?.cri(host);
        let ended = async || {
            let containers = cri.containers().await.map_err(|error| Seen::Fatal(error.into()))?;
            match containers.iter().find(|own| own.running && pod["metadata"]["uid"] == *own.pod_uid) {
                Some(own) => Ok(cri.stop_container(&own.id, 0).await?),
                None => Ok(()),
            }
        };
        self.until("the proof's pods are gone", Watch::nothing().for_seconds(30), ended).await.ok()
    }
}

impl Pod<'_> {
    fn request(&self, probe: Probe) -> Request {
        Request::Probe { place: Place::Pod(self.ips[0]), probe }
    }

    /// Probes until `judge` is content. If it never is, the failure becomes `finding`.
    async fn expect(
        &self,
        probe_within: impl Fn(u32) -> Probe,
        judge: impl Fn(Response) -> Result<(), Seen>,
        condition: &str,
        seconds: u64,
        finding: Finding,
    ) -> Result {
        let timeout_ms = Cell::new(FIRST_PROBE_MS);
        let attempt = async || {
            let probe = probe_within(timeout_ms.replace((timeout_ms.get() * 3 / 2).min(PROBE_MS)));
            judge(self.job.remote.connection.call(self.request(probe)).await?)
        };
        self.job.until(condition, Watch::nothing().for_seconds(seconds), attempt).await.map_err(
            |Failure(waited)| match waited.id {
                crate::gates::TIMED_OUT => {
                    Finding { evidence: [finding.evidence, waited.evidence].concat(), ..finding }
                        .on(&self.job.host.name)
                        .into()
                }
                _ => Failure(waited),
            },
        )
    }

    async fn reaches_pod(&self, to: &Pod<'_>, family: usize) -> Result {
        let (source, target) = (self.ips[family], to.ips[family]);
        let (here, there) = (&self.job.host.name, &to.job.host.name);
        let finding = Finding::error("cni.pods-unreachable", format!("a pod on {here} cannot reach a pod on {there}"))
            .with("tried", format!("{source} -> {target} tcp {PORT}, {ECHO_BYTES} bytes"))
            .fix("let the network between the nodes carry pod addresses, or the pod network's tunnel, at the links' full MTU");
        let judge = |response| match response {
            Response::Echoed { seen_as } => {
                Seen::when(seen_as == source, format!("it arrived from {seen_as}"))
            }
            _ => Err(Seen::NotYet("no echo".into())),
        };
        self.expect(echo((target, PORT).into()), judge, "pods reach each other", 15, finding.on(there)).await
    }

    async fn reaches_service(&self, service: IpAddr, family: usize) -> Result {
        let finding = Finding::error("service.unreachable", "pods reach each other, but not a Service")
            .with("tried", format!("{} -> {service} tcp 80", self.ips[family]))
            .fix("see kube-proxy's log on this node, and that the controller manager runs");
        self.expect(
            echo((service, 80).into()),
            |_| Ok(()),
            "a pod reaches a Service",
            CATCH_UP_SECONDS,
            finding,
        )
        .await
    }

    async fn resolves(&self, dns: IpAddr, name: &str, service: IpAddr) -> Result {
        let finding = Finding::error("dns.unreachable", "pods reach a Service, but cannot resolve its name")
            .with("tried", format!("{} -> {dns} udp 53, for {name}", self.ips[0]))
            .fix("see `kubectl -n kube-system logs -l k8s-app=kube-dns`");
        let probe = |timeout_ms| Probe::Resolve { server: (dns, 53).into(), name: name.into(), timeout_ms };
        let judge = |response| {
            Seen::when(
                response == Response::Resolved(vec![service]),
                "the answer is not the Service's address",
            )
        };
        self.expect(probe, judge, "a pod resolves a Service's name", CATCH_UP_SECONDS, finding).await
    }
}

fn echo(to: SocketAddr) -> impl Fn(u32) -> Probe {
    move |timeout_ms| Probe::Echo { to, bytes: ECHO_BYTES, timeout_ms }
}
