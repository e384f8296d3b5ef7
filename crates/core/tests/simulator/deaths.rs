//! A host dies in the middle of an operation.

use kubeplant_core::plan::{self, Limit, Plan};
use kubeplant_core::spec::Spec;
use kubeplant_core::{Finding, rules};

use crate::cluster::{Cluster, DATA};
use crate::{Watch, run};

/// What `apply` would run with a host down; nothing when it refuses.
pub fn applying(cluster: &Cluster, spec: &Spec) -> (Spec, Vec<Plan>) {
    let world = cluster.observe(spec);
    let unreached = spec.hosts.iter().filter(|host| !world.hosts.contains_key(&host.name));
    let outside: Vec<Finding> =
        unreached.map(|host| Finding::error("access.unreachable", "").on(&host.name)).collect();
    let verdict = rules::verdict(spec, &world, &Limit::default(), &outside, &[]);
    let plan = (!verdict.refused).then(|| plan::apply(&verdict.spec, &world, &verdict.limit));
    (verdict.spec, Vec::from_iter(plan))
}

#[test]
fn workers_that_are_down_use_up_the_budget_from_the_first_install_on() {
    let roles = crate::Roles { control_plane: &[1], etcd: &[1], nodes: &[1, 2, 3, 4, 5] };
    let (mut cluster, spec) = (Cluster::blank(roles.hosts()), roles.spec("worker_failure_budget: 2"));
    cluster.host("node5").power_off();
    let mut worse = cluster.clone();
    ["node3", "node4"].into_iter().for_each(|name| worse.host(name).power_off());
    assert!(applying(&worse, &spec).1.is_empty());
    let mut headless = cluster.clone();
    headless.host("node1").power_off();
    assert!(applying(&headless, &spec).1.is_empty());

    let (narrowed, plans) = applying(&cluster, &spec);
    assert_eq!(plans[0].spare_workers, 1);
    run::run(&mut cluster, &narrowed, &plans[0], &mut fastrand::Rng::with_seed(0), &mut |_| {});
    assert_eq!(cluster.api.nodes.len(), 4);
    assert_eq!(applying(&cluster, &spec).1[0].spare_workers, 1);

    cluster.host("node5").power_on();
    crate::apply(&mut cluster, &spec, 0, &mut |_| {});
}

pub fn settle(cluster: &mut Cluster) {
    let names: Vec<String> = cluster.hosts.keys().cloned().collect();
    while names.iter().any(|name| cluster.tick(name)) {}
}

/// After each action of `operation` one of `victims` dies. What `meanwhile` plans may then stall, but must take
/// neither the quorum nor any data. Once the host is back, `operation` must finish.
pub fn with_a_death_at_every_step(
    start: &Cluster,
    victims: &[&str],
    meanwhile: impl Fn(&Cluster) -> (Spec, Vec<Plan>),
    operation: impl Fn(&mut Cluster, u64, Watch),
) {
    let mut states = Vec::new();
    operation(&mut start.clone(), 0, &mut |cluster| states.push(cluster.clone()));
    assert!(states.len() > 5);
    for (index, mut cluster) in states.into_iter().enumerate() {
        let victim = victims[index % victims.len()];
        cluster.host(victim).power_off();
        settle(&mut cluster);
        let (had_quorum, (spec, plans)) = (cluster.has_quorum(), meanwhile(&cluster));
        let mut promise = |cluster: &Cluster| {
            assert!(
                cluster.foundings == 1 && (cluster.has_quorum() || !had_quorum),
                "step {index}, without {victim}"
            );
            for (name, _) in start.hosts.iter().filter(|(_, host)| host.has(DATA)) {
                assert!(
                    cluster.hosts[name].files.keys().any(|path| path.ends_with("/member/wal")),
                    "{name} lost its data"
                );
            }
        };
        let mut random = fastrand::Rng::with_seed(index as u64);
        plans
            .iter()
            .try_for_each(|plan| run::attempt(&mut cluster, &spec, plan, &mut random, &mut promise))
            .ok();
        cluster.host(victim).power_on();
        settle(&mut cluster);
        operation(&mut cluster, index as u64 + 1, &mut promise);
    }
}
