//! kubeplant as its users run it, against real hosts and real Kubernetes. The tests take turns.
//! Those whose names start with `slow_` run only with `scripts/test --all`.

mod failures;
mod highly_available;
mod interruptions;
mod network;
mod one_host;
mod site;
mod topologies;
