//! How a command line bends a run, beyond what the inventory says.

use kubeplant_core::Findings;
use kubeplant_core::plan::{self, Plan, Selection};
use kubeplant_core::settings::NodeSettings;
use kubeplant_core::spec::Spec;
use kubeplant_core::world::World;

#[derive(Default)]
pub struct Course {
    /// The plan is shown in place of being run.
    pub dry: bool,
    /// The plan is shown even when nothing is asked.
    pub shows_plan: bool,
    pub selection: Selection,
    /// No version that runs is replaced.
    pub keeps_versions: bool,
    /// Has the last word on each host's settings.
    pub overrule: Option<fn(&mut NodeSettings)>,
}

impl Course {
    pub fn narrow(&self, plan: Plan, spec: &Spec, world: &World) -> (Plan, Findings) {
        let (plan, mut findings) = self.selection.narrow(plan, spec, world);
        if self.keeps_versions {
            findings.extend(plan::unasked_upgrade(&plan, &self.selection, spec, world));
        }
        (plan, findings)
    }
}
