//! kubeplant as its users run it, against real hosts and real Kubernetes. Those with a cluster take turns.
//! Those whose names start with `slow_` run only with `scripts/test --all`.
//! With `KUBEPLANT_TEST_KEEP` set, a test that fails leaves its lab, `cluster`, running until the next one starts.

#![allow(clippy::print_stderr, reason = "a failed test shows the runs that led up to it")]

mod addons;
mod air_gap;
mod backups;
mod causes;
mod certificates;
mod client;
mod cloud;
mod crio;
mod docker;
mod dual_stack;
mod endpoints;
mod etcd_pods;
mod events;
mod external_etcd;
mod failures;
mod fleets;
mod hardening;
mod highly_available;
mod interruptions;
mod ipv6_only;
mod lifecycle;
mod machines;
mod maintenance;
mod networks;
mod one_host;
mod playbooks;
mod records;
mod sealed;
mod servers;
mod site;
mod takeover;
mod time;
mod topologies;
mod vip;
mod waves;
