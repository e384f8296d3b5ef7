//! Gathers the world: first each host's files and units, then what its runtime, etcd and API server say.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream::FuturesUnordered};
use kubeplant_core::Finding;
use kubeplant_core::layout::{
    ENCRYPTION_CONFIG, ETCD_CLIENT_PORT, EVENTS_CLIENT_PORT, VIP_MANIFEST, VIP_PARKED,
};
use kubeplant_core::render::encryption::overruled;
use kubeplant_core::render::vip;
use kubeplant_core::spec::{Host, Spec};
use kubeplant_core::world::credentials::{Credential, certificate_paths};
use kubeplant_core::world::events::Events;
use kubeplant_core::world::{
    Api, Certificate, HostState, Member, World, encryption, features, kubespray, query, readings, removed,
};
use kubeplant_protocol::System;
use serde_json::{Value, json};

use crate::clients::kube::path_of;
use crate::control::Control;
use crate::failure::Result;
use crate::local::locked;
use crate::remote::Remote;
use crate::{Fleet, kubeconfig, now, pki};

/// A component that listens and says nothing for this long counts as down.
const PATIENCE: Duration = Duration::from_secs(4);

/// Adds the hosts with `systems` to what is `known` of those that are away. There is one finding for each host that
/// was lost on the way. A ready API server has `listing` for each answer.
pub async fn observe(
    fleet: &Fleet,
    spec: &Spec,
    systems: &BTreeMap<String, System>,
    listing: Duration,
    known: World,
) -> (World, Vec<Finding>) {
    let mut world = World {
        now: now(),
        local_kubeconfig: kubeconfig::observe_local(spec),
        has_local_kubectl: crate::kubectl::is_current(spec),
        ..known
    };
    let (states, findings) = survey_all(fleet, spec, systems).await;
    world.hosts.extend(states);

    let control = Control::looking(fleet, spec, &world);
    let ((healthy, members), (serving, of_events), (ready, api)) = tokio::join!(
        etcd(&control, spec, &world, ETCD_CLIENT_PORT),
        etcd(&control, spec, &world, EVENTS_CLIENT_PORT),
        api(&control, spec, &world, listing)
    );
    let cluster = async |host: &String| {
        let status = control.etcd(host).await.ok()?.with_timeout(PATIENCE).status().await.ok()?;
        Some((host.clone(), status.cluster_id))
    };
    let clusters: BTreeMap<String, u64> =
        join_all(healthy.iter().map(cluster)).await.into_iter().flatten().collect();
    for (name, state) in &mut world.hosts {
        state.etcd_cluster = clusters.get(name).copied();
        (state.etcd_healthy, state.api_ready) = (healthy.contains(name), ready.contains(name));
    }
    let events = Events { members: of_events, serving: serving.into_iter().collect() };
    let mut world = World { members, events, api, ..world };
    crate::external_etcd::observe(fleet, spec, &mut world).await;
    kubespray::recognise(spec, &mut world);
    (world, findings)
}

pub(crate) async fn survey_all(
    fleet: &Fleet,
    spec: &Spec,
    systems: &BTreeMap<String, System>,
) -> (Vec<(String, HostState)>, Vec<Finding>) {
    let reached = spec
        .hosts
        .iter()
        .filter_map(|host| Some((host, fleet.remote(&host.name).ok()?, systems.get(&host.name)?)));
    let surveys =
        reached.map(async |(host, remote, system)| (host, survey(remote, spec, host, system).await));
    let (mut states, mut findings) = (Vec::new(), Vec::new());
    for (host, result) in join_all(surveys).await {
        match result {
            Ok(state) => states.push((host.name.clone(), state)),
            Err(failure) => findings.push(failure.0.on(&host.name)),
        }
    }
    (states, findings)
}

async fn survey(remote: &Remote, spec: &Spec, host: &Host, system: &System) -> Result<HostState> {
    let mut state = HostState {
        system: system.clone(),
        survey: remote.survey(query::first(spec, host)).await?,
        ..HostState::default()
    };
    let has_runtime = host.is_node() && state.is_running(host.runtime().unit);
    let images = async {
        if has_runtime { remote.cri(host).with_timeout(PATIENCE).images().await.ok() } else { None }
    };
    let scripts = readings::always(spec, host, &state);
    let deeper = async {
        while let Some(next) = query::next(&state) {
            let more = remote.survey(next).await?;
            state.survey.paths.extend(more.paths);
            state.survey.users.extend(more.users);
            state.survey.sysctls.extend(more.sysctls);
        }
        Result::Ok(())
    };
    let (images, read, deeper): (_, _, Result) = tokio::join!(images, remote.readings(scripts), deeper);
    deeper?;
    state.images = images.map(|images| images.into_iter().collect());
    state.readings = read.into_iter().collect();
    if state.has(ENCRYPTION_CONFIG)
        && let Ok(config) = remote.read(ENCRYPTION_CONFIG).await
    {
        state.readings.insert(encryption::OVERRULED.into(), overruled(spec, &config).join(" "));
    }
    state.clock = *locked(&remote.clock);

    let clients = state.readings.remove(readings::CLIENT_CERTIFICATES).unwrap_or_default();
    let clients: BTreeMap<&str, &str> =
        clients.split("= /").filter_map(|part| part.split_once('\n')).collect();
    let pem = |path: &str| match clients.get(&path[1..]) {
        Some(pem) => Some(pem.as_bytes()),
        None => state.entry(path)?.content.as_deref(),
    };
    let certificate = |(path, issuer): (String, String)| {
        let summary = pki::summarize(pem(&path)?).ok()?;
        let trusted = pem(&path).zip(pem(&issuer)).is_some_and(|(own, issuer)| pki::signed_by(own, issuer));
        Some((
            path,
            Certificate {
                fingerprint: summary.fingerprint,
                names: summary.names,
                not_after: summary.not_after,
                trusted,
            },
        ))
    };
    let client_paths = clients.keys().map(|path| (format!("/{path}"), Credential::ClusterCa.public_path()));
    let certificates =
        certificate_paths(spec, host).into_iter().chain(client_paths).filter_map(certificate).collect();
    Ok(HostState { certificates, ..state })
}

/// Those of `hosts` that listen on `port` and pass `check`.
async fn passing<'h>(
    world: &'h World,
    hosts: impl Iterator<Item = &'h Host>,
    port: u16,
    check: impl AsyncFn(&str) -> Result,
) -> Vec<String> {
    let listening = world.reached(hosts).filter(|(_, state)| state.listens(port));
    let checks = listening.map(async |(host, _)| check(&host.name).await.ok().map(|()| host.name.clone()));
    join_all(checks).await.into_iter().flatten().collect()
}

async fn etcd(
    control: &Control<'_>,
    spec: &Spec,
    world: &World,
    port: u16,
) -> (Vec<String>, Option<Vec<Member>>) {
    let read =
        async |host: &str| Ok(control.etcd_at(host, port).await?.with_timeout(PATIENCE).read().await?);
    let healthy = passing(world, spec.etcd_hosts(), port, read).await;
    for host in &healthy {
        if let Ok(etcd) = control.etcd_at(host, port).await
            && let Ok(members) = etcd.members().await
        {
            let member = |member: crate::clients::etcd::Member| Member {
                id: member.id,
                name: member.name,
                peer_url: member.peer_urls.into_iter().next().unwrap_or_default(),
                learner: member.learner,
            };
            return (healthy.clone(), Some(members.into_iter().map(member).collect()));
        }
    }
    (healthy, None)
}

async fn api(
    control: &Control<'_>,
    spec: &Spec,
    world: &World,
    listing: Duration,
) -> (Vec<String>, Option<Api>) {
    let readyz = async |host: &str| {
        Ok(control.kube(host).await?.with_timeout(PATIENCE).text("/readyz").await.map(drop)?)
    };
    let ready = passing(world, spec.control_planes(), spec.cluster.kube_apiserver_port, readyz).await;
    // One may hang on an etcd member that has just died, so the next is asked a little later.
    let ask = async |(index, host): (u32, &String)| {
        tokio::time::sleep(Duration::from_millis(700) * index).await;
        objects(control, spec, world, host, listing).await.ok()
    };
    let answers: FuturesUnordered<_> = (0..).zip(&ready).map(ask).collect();
    let api = answers.filter_map(std::future::ready).next().await;
    (ready, api)
}

async fn objects(
    control: &Control<'_>,
    spec: &Spec,
    world: &World,
    host: &str,
    listing: Duration,
) -> Result<Api> {
    let kube = &control.kube(host).await?.with_timeout(listing);
    let objects = try_join_all(query::OBJECTS.map(async |(version, kind, namespace, name)| {
        let namespace = (!namespace.is_empty()).then_some(namespace);
        let path = path_of(
            &json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}),
        )?;
        Ok(kube.get(&path).await?.map(|object| (format!("{kind}/{name}"), object)))
    }));
    let listings = features::asked(spec).filter_map(|feature| Some((feature.setting, feature.listing()?)));
    let features =
        try_join_all(listings.map(async |(setting, path)| {
            Ok((!kube.list(&path).await?.is_empty()).then(|| setting.to_owned()))
        }));
    let balanced = async {
        match world.hosts.values().any(|state| state.has(VIP_MANIFEST) || state.has(VIP_PARKED)) {
            true => kube.list("/api/v1/services?fieldSelector=spec.type%3DLoadBalancer").await,
            false => Ok(Vec::new()),
        }
    };
    let (nodes, objects, features, addons, balanced) = tokio::try_join!(
        kube.list("/api/v1/nodes"),
        objects,
        features,
        crate::addons::observe(kube, spec),
        balanced
    )?;
    let named = |node: Value| Some((node["metadata"]["name"].as_str()?.to_owned(), node));
    let mut api = Api {
        nodes: nodes.into_iter().filter_map(named).collect(),
        objects: objects.into_iter().flatten().collect(),
        features: features.into_iter().flatten().collect(),
        balanced: balanced.iter().flat_map(vip::addresses_of).collect(),
        ..addons
    };
    let newer = api.object("ConfigMap", removed::CONFIG_MAP).and_then(removed::newer_format);
    api.newer_records.extend(newer.map(|format| (removed::CONFIG_MAP.to_owned(), format)));
    Ok(api)
}
