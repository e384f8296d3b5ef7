//! Steps that many hosts have alike. They share their lines, so that a large run stays readable.

use std::collections::HashMap;

use kubeplant_core::plan::{Plan, Step};

/// With up to this many hosts, each is named.
const FEW: usize = 12;
/// How many lines a crowd gets.
const LINES: usize = 4;

/// The number of hosts that have each step, and of those that have done it.
pub struct Crowds<'a>(HashMap<&'a str, (usize, usize)>);

/// What follows a comma in a step's name differs from host to host.
pub fn common_name(step: &Step) -> &str {
    step.name.split(", with ").next().unwrap_or_default()
}

pub fn hosts(names: &[&str]) -> String {
    match names.len() {
        0..=FEW => names.join(", "),
        all => format!("{} and {} more", names[..3].join(", "), all - 3),
    }
}

impl<'a> Crowds<'a> {
    pub fn of(plan: &'a Plan) -> Crowds<'a> {
        let mut crowds: HashMap<&str, (usize, usize)> = HashMap::new();
        plan.steps.iter().for_each(|step| crowds.entry(common_name(step)).or_default().0 += 1);
        crowds.retain(|_, (all, _)| *all > FEW);
        Crowds(crowds)
    }

    pub fn has(&self, step: &Step) -> bool {
        self.0.contains_key(common_name(step))
    }

    /// What to say now that this step is done, if anything.
    pub fn done(&mut self, step: &Step) -> Option<String> {
        let Some((all, done)) = self.0.get_mut(common_name(step)) else {
            return Some(format!("{}: {}", step.host, step.name));
        };
        *done += 1;
        let is_due = *done * LINES / *all > (*done - 1) * LINES / *all;
        is_due.then(|| format!("{done} of {all} hosts: {}", common_name(step)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_hosts_get_four_lines_and_a_few_get_their_own() {
        let step = |host: usize, name: String| Step {
            host: format!("node{host}"),
            name,
            part: Default::default(),
            needs: vec![],
            actions: vec![],
        };
        let routes = (0..1000).map(|host| step(host, format!("route pods, with {host} here")));
        let plan = Plan { steps: routes.chain([step(1, "start etcd".into())]).collect(), ..Plan::default() };
        let mut crowds = Crowds::of(&plan);
        let lines: Vec<String> = plan.steps.iter().filter_map(|step| crowds.done(step)).collect();
        let of_routes = [250, 500, 750, 1000].map(|done| format!("{done} of 1000 hosts: route pods"));
        assert_eq!(lines, [&of_routes[..], &["node1: start etcd".into()]].concat());
    }
}
