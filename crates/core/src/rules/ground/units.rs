//! What else on a host has a hand on the cluster's units and ports.

use crate::Finding;
use crate::layout::STATE_DIR;
use crate::render::quote;
use crate::spec::{Host, Spec};
use crate::world::{HostState, query};

pub(super) fn check(spec: &Spec, host: &Host, state: &HostState) -> Vec<Finding> {
    let units = query::units(spec, host)
        .flat_map(|unit| [masked(unit, state), account(unit, state), command(unit, state)]);
    units.flatten().chain(ports(spec, host, state)).collect()
}

fn set_aside(path: &str) -> String {
    let path = quote::shell(path);
    format!("mv {path} {path}.off && systemctl daemon-reload")
}

fn masked(unit: &str, state: &HostState) -> Option<Finding> {
    let how = &state.unit(unit).filter(|unit| unit.file_state.starts_with("masked"))?.file_state;
    let runtime = if how.ends_with("runtime") { " --runtime" } else { "" };
    let finding = Finding::error("host.unit-masked", format!("{unit} is masked, so it cannot start"));
    Some(finding.fix(format!("if nobody needs it to stay off, run:\nsystemctl unmask{runtime} {unit}")))
}

fn account(unit: &str, state: &HostState) -> Option<Finding> {
    let (path, user) = state
        .drop_in_value(unit, "User")
        .filter(|(_, user)| !user.is_empty() && user.parse::<u32>().is_err())?;
    state.survey.users.get(user).filter(|fact| fact.is_absent())?;
    let finding = Finding::error(
        "host.service-user-missing",
        format!("{unit} is to run as {user}, and the host has no such account"),
    );
    Some(
        finding
            .with("saw", format!("User={user} in {path}"))
            .fix(format!("make the account, or set the file aside:\n{}", set_aside(&path))),
    )
}

/// A distribution's kubelet package brings such a drop-in. It would run another program with other settings.
fn command(unit: &str, state: &HostState) -> Option<Finding> {
    let (path, _) = state.drop_in_value(unit, "ExecStart")?;
    let finding = Finding::error(
        "host.unit-overridden",
        format!("{path} replaces the command of {unit}, so the inventory's settings would not take effect"),
    );
    Some(
        finding
            .fix(format!("remove the package that brought the file, or set it aside:\n{}", set_aside(&path))),
    )
}

fn ports(spec: &Spec, host: &Host, state: &HostState) -> Vec<Finding> {
    let taken = |(port, program): (u16, &str)| {
        // The kernel keeps 15 characters of a process's name.
        let ours =
            |name: &str| (state.has(STATE_DIR) || state.is_installed(host)) && program.starts_with(name);
        let holder = state
            .survey
            .listeners
            .iter()
            .find(|listener| listener.port == port && !ours(&listener.program))?;
        let unit = if holder.unit.is_empty() { String::new() } else { format!(" in {}", holder.unit) };
        let finding = Finding::error(
            "host.port-in-use",
            format!("{program} needs tcp {port}, which {}{unit} holds", holder.program),
        );
        // A program that was started from a login, or by Docker, runs in a unit that must stay.
        let is_its_own = holder.unit.strip_suffix(".service") == Some(&holder.program)
            && !holder.program.starts_with("ssh");
        Some(match is_its_own {
            true => finding.fix(format!(
                "move that program to another port, or if it is not needed, run:\nsystemctl disable --now {}",
                quote::shell(&holder.unit)
            )),
            false => finding.fix("stop that program or move it to another port"),
        })
    };
    // Another installer may have put other programs in these two places.
    let is_foreign = state.is_installed(host) && !state.has(STATE_DIR);
    let ports = query::ports(spec, host)
        .into_iter()
        .filter(|(_, program)| !is_foreign || ![spec.balancer().program, "kube-proxy"].contains(program));
    ports.filter_map(taken).collect()
}
