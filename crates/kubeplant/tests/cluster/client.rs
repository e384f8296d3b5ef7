//! A replicated workload, and a client that calls it and writes through the API without pause.

use std::cell::Cell;
use std::collections::BTreeSet;

use crate::site::{Site, eventually};

pub const SERVICE: &str = "10.233.0.80";
const LONGEST_GAP: f64 = 5.0;

const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web}}}
      containers:
        - name: web
          image: 192.0.2.1:5000/library/busybox:1.37
          command: [sh, -c, 'trap \"sleep 2; exit\" TERM; httpd -h /etc; sleep 1d & wait']
          readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1, timeoutSeconds: 5}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {clusterIP: 10.233.0.80, selector: {app: web}, ports: [{port: 80}]}
";

pub fn deploy(site: &Site, control_plane: u32) {
    site.kubectl(control_plane, &format!("apply -f - <<'END'{WORKLOAD}END"));
    site.kubectl(control_plane, "rollout status deployment/web --timeout=120s");
}

pub struct Client<'a> {
    site: &'a Site,
    worker: u32,
    /// The host's time up to which the gaps have been judged.
    judged: Cell<f64>,
}

impl<'a> Client<'a> {
    /// Deploys the workload. The client runs on a worker, and reaches the API through its local balancer.
    pub fn start(site: &'a Site, control_plane: u32, worker: u32) -> Client<'a> {
        deploy(site, control_plane);
        site.kubectl(
            control_plane,
            "create rolebinding client --clusterrole edit --serviceaccount default:default",
        );
        let token = site.kubectl(control_plane, "create token default --duration 3h");
        site.sh(worker, &format!("echo 'Authorization: Bearer {token}' >/root/token"));
        site.sh(worker, &format!("cat >/root/client.sh <<'END'\n{}END", include_str!("client.sh")));
        for (kind, argument) in [("writes", "/root/token"), ("calls", SERVICE)] {
            site.sh(worker, &format!("systemd-run -u {kind} -p StandardOutput=append:/root/{kind} bash /root/client.sh {kind} {argument}"));
            eventually("the client gets through", || {
                site.lab.host(worker).sh(&format!("test -s /root/{kind}"))
            });
        }
        let client = Client { site, worker, judged: Cell::new(0.0) };
        client.judged.set(client.now());
        client
    }

    fn now(&self) -> f64 {
        self.site.sh(self.worker, "echo $EPOCHREALTIME").parse().unwrap()
    }

    /// Neither kind of request has gone without success for long since the last call.
    #[track_caller]
    pub fn assert_served(&self, during: &str) {
        let now = self.now();
        let since = self.judged.replace(now);
        for kind in ["writes", "calls"] {
            let log = self.site.sh(self.worker, &format!("cut -d ' ' -f 1 /root/{kind}"));
            let times: Vec<f64> = log.lines().map(|time| time.parse().unwrap()).chain([now]).collect();
            let gaps = times
                .windows(2)
                .filter(|pair| pair[1] >= since)
                .map(|pair| (pair[1] - pair[0], pair[0] - since));
            let (gap, at) = gaps.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            eprintln!("{during}: the longest gap in the {kind} was {gap:.1} s, after {at:.0} s");
            let (from, to) = (since + at, since + at + gap);
            let failures =
                self.site.sh(self.worker, &format!("awk '$1 > {from} && $1 < {to}' /root/{kind}.failed"));
            eprintln!("{failures}");
            assert!(gap <= LONGEST_GAP, "{during}");
        }
    }

    /// The names of the writes that have been acknowledged so far.
    pub fn written(&self) -> BTreeSet<String> {
        self.site.sh(self.worker, "cut -d ' ' -f 2 /root/writes").lines().map(String::from).collect()
    }

    pub fn stop(self) -> BTreeSet<String> {
        self.site.sh(self.worker, "systemctl stop writes calls");
        self.written()
    }
}

#[track_caller]
pub fn assert_none_lost(site: &Site, control_plane: u32, written: &BTreeSet<String>) {
    let stored = site.kubectl(control_plane, "get configmaps -o jsonpath={.items[*].metadata.name}");
    let stored: BTreeSet<String> = stored.split(' ').map(String::from).collect();
    eprintln!("{} writes were acknowledged", written.len());
    assert!(written.len() > 20);
    assert_eq!(Vec::from_iter(written.difference(&stored)), [""; 0]);
}
