//! The signs that a wait is in vain: a unit or a container that has exited.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use kubeplant_core::Finding;
use kubeplant_core::layout::{
    BALANCERS, CONTROL_PLANE, DOCKER_UNIT, ETCD_POD, ETCD_UNIT, KUBELET_UNIT, manifest,
};
use kubeplant_core::rules::name_cause;
use kubeplant_core::spec::Host;
use kubeplant_protocol::{Depth, Unit};

use crate::clients::cri::Container;
use crate::execute::Job;
use crate::failure::{Result, STEP_FAILED};
use crate::remote::{command, tail};

/// By then the kubelet has tried twice to make a pod's container.
const SECOND_TRY: Duration = Duration::from_secs(15);

/// What to keep an eye on, on the job's host, and for how long.
pub struct Watch {
    units: Vec<&'static str>,
    containers: Vec<&'static str>,
    /// The ids of the containers that were there at the first look.
    earlier: OnceLock<Vec<String>>,
    began: Instant,
    pub(super) deadline: Duration,
}

impl Watch {
    pub fn nothing() -> Watch {
        Watch::units(&[])
    }

    pub fn units(units: &[&'static str]) -> Watch {
        Watch {
            units: units.to_vec(),
            containers: Vec::new(),
            earlier: OnceLock::new(),
            began: Instant::now(),
            deadline: Duration::from_secs(300),
        }
    }

    /// The runtime, the kubelet and the static pods.
    pub fn node(host: &Host) -> Watch {
        let containers = CONTROL_PLANE
            .into_iter()
            .filter(|_| host.control_plane)
            .chain(BALANCERS.map(|balancer| balancer.container))
            .collect();
        Watch { containers, ..Watch::units(&[host.runtime().unit, KUBELET_UNIT]) }
    }

    pub fn etcd(host: &Host) -> Watch {
        match host.etcd_in_pod() {
            true => Watch::units(&[host.runtime().unit, KUBELET_UNIT]).and(ETCD_POD),
            false => Watch::units(&[ETCD_UNIT]),
        }
    }

    pub fn and(mut self, container: &'static str) -> Watch {
        self.containers.push(container);
        self
    }

    pub fn for_seconds(self, seconds: u64) -> Watch {
        Watch { deadline: Duration::from_secs(seconds), ..self }
    }

    pub(super) async fn check(&self, job: &Job<'_>) -> Result {
        if self.units.is_empty() {
            return Ok(());
        }
        let units = match job.remote.units(&self.units).await {
            Err(failure) if failure.0.id != STEP_FAILED => return Err(failure),
            units => units.unwrap_or_default(),
        };
        if let Some((name, _)) =
            units.iter().find(|(_, unit)| unit.active == "failed" || unit.sub == "auto-restart")
        {
            // cri-dockerd exits whenever Docker has.
            let is_docker = |(name, unit): &(String, Unit)| name == DOCKER_UNIT && unit.active != "active";
            let name = if units.iter().any(is_docker) { DOCKER_UNIT } else { name };
            let finding = Finding::error("unit.failed", format!("{name} exited"))
                .with("ran", format!("systemctl start {name}"));
            return Err(finding.with_all("log", excerpt(&job.remote.journal(name).await)).into());
        }
        let containers = if self.containers.is_empty() {
            Vec::new()
        } else {
            job.remote.cri(job.host).containers().await.unwrap_or_default()
        };
        let earlier = self.earlier.get_or_init(|| containers.iter().map(|own| own.id.clone()).collect());
        // After an upgrade of CRI-O this run has seen them start again, and the kubelet now ends them to replace them.
        let is_replaced = |container: &Container| {
            job.host.crio.is_some()
                && container.created_ns >= job.began_ns()
                && earlier.contains(&container.id)
        };
        for container in self
            .containers
            .iter()
            .filter_map(|name| latest(&containers, name))
            .filter(|container| container.exited && !is_replaced(container))
        {
            job.judge_exit(container).await?;
        }
        let mut own = self
            .containers
            .iter()
            .filter(|name| CONTROL_PLANE.contains(name) || [ETCD_POD, "kube-proxy"].contains(name));
        match own.find(|name| latest(&containers, name).is_none()) {
            Some(name) if self.began.elapsed() > SECOND_TRY => job.judge_absence(name).await,
            _ => Ok(()),
        }
    }

    pub(super) async fn logs(&self, job: &Job<'_>) -> Vec<String> {
        let Some(unit) = self.units.last() else { return Vec::new() };
        excerpt(&job.remote.journal(unit).await)
    }
}

/// The newest container of that name among the cluster's own pods.
pub fn latest<'c>(containers: &'c [Container], name: &str) -> Option<&'c Container> {
    let own =
        containers.iter().filter(|container| container.name == name && container.namespace == "kube-system");
    own.max_by_key(|container| container.created_ns)
}

impl Job<'_> {
    /// When this run first saw the host, by the host's clock.
    pub(crate) fn began_ns(&self) -> i64 {
        self.run.world.hosts.get(&self.host.name).map_or(0, |state| state.system.clock_ms * 1_000_000)
    }

    /// A container that the runtime refuses to make leaves nothing but a line in the kubelet's log.
    async fn judge_absence(&self, name: &str) -> Result {
        let since = format!("--since=@{}", self.began_ns() / 1_000_000_000);
        let argv =
            ["journalctl", "--quiet", "--all", "--output=cat", "--lines=400", "--unit", KUBELET_UNIT, &since];
        let log = self.remote.run(command(argv)).await.unwrap_or_default();
        let Some(refusal) = repeated_refusal(&log, name) else { return Ok(()) };
        let finding =
            Finding::error("pod.cannot-start", format!("the runtime cannot make the container {name}"));
        Err(finding.with_all("log", tail(refusal)).into())
    }

    async fn judge_exit(&self, container: &Container) -> Result {
        let cri = self.remote.cri(self.host);
        let Ok(status) = cri.container_status(&container.id).await else { return Ok(()) };

        let (is_first, is_old) = (container.attempt == 0, container.created_ns < self.began_ns());
        if status.exit_code == 0 || (is_first && is_old) || was_called_off(&status.message) {
            return Ok(());
        }
        if is_old {
            // It failed before this run, perhaps of a cause that is mended now, and the kubelet would hold it back
            // for minutes. Without the old sandbox it starts at once.
            for sandbox in
                cri.sandboxes().await.unwrap_or_default().iter().filter(|sandbox| {
                    sandbox.name == container.pod && sandbox.namespace == container.namespace
                })
            {
                cri.discard_sandbox(&sandbox.id).await;
            }
            return Ok(());
        }
        // The kubelet ends the containers of a manifest that has changed, and not all of them exit with 0.
        let manifest = self.remote.entry(&manifest(&container.name), Depth::Stat).await.ok().flatten();
        if manifest.is_some_and(|manifest| manifest.modified_ns > container.created_ns) {
            return Ok(());
        }
        let how = if is_first { "exited" } else { "keeps exiting," };
        let finding = Finding::error(
            "container.exited",
            format!("{} {how} with status {}", container.name, status.exit_code),
        )
        .with("pod", format!("{}/{}", container.namespace, container.pod))
        .with_all("log", excerpt(&self.remote.container_log(&status).await));
        // The kubelet retries once at once, and one exit may be no more than a lost lease.
        match is_first && name_cause(finding.clone()).id != "cp.bad-flag" {
            true => Ok(()),
            false => Err(finding.into()),
        }
    }
}

/// Whether the runtime says that a container never ran, because the kubelet restarted or tired of waiting while it
/// was being started. The kubelet starts it again.
fn was_called_off(message: &str) -> bool {
    ["context canceled", "context deadline exceeded"].iter().any(|cause| message.contains(cause))
}

/// The kubelet's second complaint that the runtime refused that static pod. A runtime that is only slow refuses too.
fn repeated_refusal<'l>(log: &'l str, name: &str) -> Option<&'l str> {
    let pod = format!("pod=\"kube-system/{name}-");
    let is_refusal = |line: &&str| {
        let has = |words: &[&str]| words.iter().any(|word| line.contains(word));
        has(&[&pod])
            && has(&["with CreateContainerError", "with CreatePodSandboxError"])
            && !has(&["reserve", "already in use", "deadline", "Unavailable", "canceled"])
    };
    log.lines().filter(is_refusal).nth(1)
}

/// The lines of a log that tell of trouble, or its end when none does. A usage text or a stack trace after
/// the cause would otherwise push the cause out.
pub fn excerpt(log: &str) -> Vec<String> {
    let is_klog = |line: &str| {
        line.starts_with(['E', 'F'])
            && line.as_bytes().get(1..5).is_some_and(|date| date.iter().all(u8::is_ascii_digit))
    };
    let is_trouble = |line: &&str| {
        const STARTS: [&str; 7] =
            ["unknown flag", "Error", "error", "panic", "flag provided", "invalid", "containerd: "];
        const MARKS: [&str; 11] = [
            r#""level":"warn""#,
            r#""level":"error""#,
            r#""level":"fatal""#,
            r#""level":"panic""#,
            "level=error",
            "level=fatal",
            "[emerg]",
            "[ALERT]",
            "[FATAL]",
            "[ERROR]",
            "Failed",
        ];
        is_klog(line)
            || STARTS.iter().any(|start| line.starts_with(start))
            || (!line.starts_with([' ', '\t']) && MARKS.iter().any(|mark| line.contains(mark)))
    };
    let trouble: Vec<&str> = log.lines().filter(is_trouble).collect();
    if trouble.is_empty() { tail(log) } else { tail(&trouble[trouble.len().saturating_sub(6)..].join("\n")) }
}

#[cfg(test)]
mod tests {
    use super::{excerpt, repeated_refusal, was_called_off};

    #[test]
    fn a_start_that_the_kubelet_called_off_is_no_exit() {
        let message =
            |why: &str| format!("failed to create containerd task: failed to create shim task: {why}");
        assert!(was_called_off(&message("context canceled")));
        assert!(!was_called_off(&message("OCI runtime create failed: no such file or directory")));
        assert!(!was_called_off(""));
    }

    #[test]
    fn only_a_second_lasting_refusal_ends_a_wait() {
        let line = |why: &str| {
            format!(
                "E1 \"Error syncing pod\" err=\"with CreateContainerError: {why}\" pod=\"kube-system/etcd-a\"\n"
            )
        };
        let (lasting, passing) = (line("systemd not supported"), line("failed to reserve container name"));
        assert_eq!(repeated_refusal(&[&*lasting, &passing, &passing].concat(), "etcd"), None);
        assert_eq!(repeated_refusal(&lasting.repeat(2), "kube-apiserver"), None);
        assert_eq!(repeated_refusal(&lasting.repeat(2), "etcd"), Some(lasting.trim_end()));
    }

    #[test]
    fn the_cause_outlives_a_usage_text() {
        let log = format!(
            "I1225 starting\nError: unknown flag: --bogus\n{}",
            "      --flag string   Failed things\n".repeat(50)
        );
        assert_eq!(excerpt(&log), ["Error: unknown flag: --bogus"]);
    }

    #[test]
    fn a_quiet_log_gives_its_end() {
        assert_eq!(excerpt("one\n\ntwo\n"), ["one", "two"]);
    }
}
