//! The hosts' clocks against each other, and against the operator's, which dates the certificates.

use crate::spec::Spec;
use crate::world::World;
use crate::{Finding, Findings, Severity};

/// etcd complains from one second on.
const NOTICED_MS: i64 = 2_000;
/// Service account tokens are allowed this much.
const HARMFUL_MS: i64 = 60_000;
/// Half of the hour by which certificates are dated back.
const OPERATOR_MS: i64 = 1_800_000;

const FIX: &str = "turn time synchronisation on, and see that it reaches a server:\ntimedatectl set-ntp true";

fn offset(ms: i64) -> String {
    let (seconds, side) =
        (ms.saturating_abs().saturating_add(500) / 1000, if ms > 0 { "ahead of" } else { "behind" });
    match seconds {
        ..120 => format!("{seconds} s {side}"),
        120..7200 => format!("{} min {side}", (seconds + 30) / 60),
        7200..172_800 => format!("{} h {side}", (seconds + 1800) / 3600),
        _ => format!("{} days {side}", seconds / 86400),
    }
}

pub(super) fn check(spec: &Spec, world: &World, findings: &mut Findings) {
    let mut clocks: Vec<_> = world.reached(&spec.hosts).map(|(host, state)| (host, state.clock)).collect();
    clocks.sort_by_key(|(_, clock)| clock.ahead_ms);
    // The middle one is taken to be right; of two, the one nearer to the operator's.
    let middle = clocks.get(clocks.len().saturating_sub(1) / 2..=clocks.len() / 2).unwrap_or_default();
    let Some((reference, right)) = middle.iter().min_by_key(|(_, clock)| clock.ahead_ms.saturating_abs())
    else {
        return;
    };
    for (host, clock) in &clocks {
        let ahead = clock.ahead_ms.saturating_sub(right.ahead_ms);
        let certain = ahead.saturating_abs().saturating_sub(clock.error_ms).saturating_sub(right.error_ms);
        if certain > NOTICED_MS {
            let severity = if certain > HARMFUL_MS { Severity::Error } else { Severity::Warning };
            let message = format!("the host's clock is {} that of {}", offset(ahead), reference.name);
            findings.push(Finding::new(severity, "clock.skew", message).on(&host.name).fix(FIX));
        }
    }
    if right.ahead_ms.saturating_abs() > OPERATOR_MS {
        let message = format!(
            "the hosts' clocks are {} this machine's, which dates the certificates",
            offset(right.ahead_ms)
        );
        let finding = Finding::error("clock.skew", message).on_all(world.hosts.keys());
        findings.push(finding.fix(format!("wherever the time is wrong, {FIX}")));
    }
}
