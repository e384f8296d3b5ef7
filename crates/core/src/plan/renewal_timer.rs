//! `auto_renew_certificates`: the timer on which each control plane renews its certificates, under Kubespray's names.

use super::draft::Draft;
use super::graph::{After, Planner};
use super::{Action, Verb};
use crate::layout::{RENEWAL_SCRIPT, RENEWAL_TIMER, RENEWAL_UNIT, unit_file};
use crate::render::{renewal, system};
use crate::spec::Host;

pub(super) fn run(planner: &mut Planner, after: &After) {
    let spec = planner.spec;
    for (host, state) in planner.selected(spec.control_planes()) {
        let (mut draft, calendar) =
            (Draft::new(state), &*spec.cluster.auto_renew_certificates_systemd_calendar);
        if !spec.cluster.auto_renew_certificates {
            if draft.is_ours(&unit_file(RENEWAL_UNIT)) {
                remove(&mut draft, host);
                draft.push(Action::Systemctl(Verb::Reload, RENEWAL_TIMER));
            }
            planner.add(host, "stop the scheduled renewals", &[], draft);
            continue;
        }
        draft.file(&host.program(RENEWAL_SCRIPT), renewal::script(spec, host), 0o755);
        draft.file(&unit_file(RENEWAL_UNIT), renewal::service(spec, host), 0o644);
        let redefined = !draft.is_empty();
        draft.service(
            RENEWAL_TIMER,
            system::timer("Scheduled renewals of certificates", calendar),
            false,
            Verb::Rerun,
        );
        draft.settled(RENEWAL_TIMER);
        draft.actions.extend(redefined.then_some(Action::Systemctl(Verb::Reload, RENEWAL_UNIT)));
        if !draft.is_empty() {
            let purpose = "have systemd check auto_renew_certificates_systemd_calendar";
            draft.actions.insert(0, Action::run(purpose, &["systemd-analyze", "calendar", "--", calendar]));
        }
        planner.add(host, "schedule renewals of certificates", &[after], draft);
    }
}

pub(super) fn remove(draft: &mut Draft, host: &Host) {
    draft.retire(RENEWAL_TIMER);
    draft.remove(&host.program(RENEWAL_SCRIPT));
    draft.remove(&unit_file(RENEWAL_UNIT));
}
