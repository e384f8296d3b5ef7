//! Reboots a host, and takes it up again.

use std::time::{Duration, Instant};

use kubeplant_core::Finding;
use kubeplant_core::layout::REBOOT_DUE;
use kubeplant_protocol::Depth;

use super::{Event, Job};
use crate::failure::Result;
use crate::gates::TIMED_OUT;
use crate::remote::command;

/// A large server spends many minutes in its firmware.
const PATIENCE: Duration = Duration::from_secs(20 * 60);
const CONDITION: &str = "the host is back from its reboot";

impl Job<'_> {
    /// Returns whether a reboot was due.
    pub(super) async fn reboot(&self) -> Result<bool> {
        if self.remote.entry(REBOOT_DUE, Depth::Stat).await?.is_none() {
            return Ok(false);
        }
        // The delay lets the answer get out first.
        let timer =
            ["systemd-run", "--on-active=1", "--timer-property=AccuracySec=100ms", "systemctl", "reboot"];
        self.remote.run(command(timer)).await?;
        let (fleet, name, began) = (self.run.fleet, &self.host.name, Instant::now());
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let saw = match fleet.remote(name)?.entry(REBOOT_DUE, Depth::Stat).await {
                Ok(None) => return Ok(true),
                Ok(Some(_)) => "it has not gone down yet".to_owned(),
                Err(_) => match fleet.reconnect(name).await {
                    Ok(()) => continue,
                    Err(failure) if failure.0.id == "run.locked" => return Err(failure),
                    Err(failure) => failure.summary(),
                },
            };
            // Not `report`: the paths to a host that reboots are closed by design.
            (self.run.report)(Event::Waiting { step: self.step, condition: CONDITION, saw: &saw });
            if began.elapsed() > PATIENCE {
                let message = format!("waited {} s in vain until {CONDITION}", PATIENCE.as_secs());
                return Err(Finding::error(TIMED_OUT, message)
                    .with("saw", saw)
                    .fix("look at the host's console")
                    .into());
            }
        }
    }
}
