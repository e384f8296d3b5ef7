//! Waits. Each names its condition, shows what it last saw, and ends at the first sign that it can never hold.

mod conditions;
mod pods;
pub mod signs;
mod vip;
mod workloads;

use std::time::{Duration, Instant};

use kubeplant_core::Finding;
pub use signs::Watch;

use crate::clients;
use crate::execute::{Event, Job};
use crate::failure::{Failure, Result};

pub const TIMED_OUT: &str = "gate.timed-out";

const POLL: Duration = Duration::from_millis(100);
/// Looking for fatal signs starts processes on the host, so it is done less often.
const SIGNS: Duration = Duration::from_secs(1);

/// Why a condition does not hold.
pub enum Seen {
    NotYet(String),
    Fatal(Failure),
}

impl Seen {
    pub fn when(holds: bool, otherwise: impl Into<String>) -> Result<(), Seen> {
        if holds { Ok(()) } else { Err(Seen::NotYet(otherwise.into())) }
    }
}

impl From<Failure> for Seen {
    fn from(failure: Failure) -> Seen {
        if failure.0.id == crate::failure::STEP_FAILED {
            Seen::NotYet(failure.summary())
        } else {
            Seen::Fatal(failure)
        }
    }
}

impl From<clients::Error> for Seen {
    fn from(error: clients::Error) -> Seen {
        Seen::NotYet(error.to_string())
    }
}

impl From<kubeplant_protocol::Error> for Seen {
    fn from(error: kubeplant_protocol::Error) -> Seen {
        Failure::from(error).into()
    }
}

impl Job<'_> {
    pub(crate) async fn until<T>(
        &self,
        condition: &str,
        watch: Watch,
        look: impl AsyncFn() -> Result<T, Seen>,
    ) -> Result<T> {
        let began = Instant::now();
        let wait = async {
            loop {
                let saw = match look().await {
                    Ok(value) => return Ok(value),
                    Err(Seen::Fatal(failure)) => return Err(failure),
                    Err(Seen::NotYet(saw)) => saw,
                };
                self.report(Event::Waiting { step: self.step, condition, saw: &saw });
                if began.elapsed() > watch.deadline {
                    let finding = Finding::error(
                        TIMED_OUT,
                        format!("waited {} s in vain until {condition}", watch.deadline.as_secs()),
                    );
                    return Err(finding.with("saw", saw).with_all("log", watch.logs(self).await).into());
                }
                tokio::time::sleep(POLL.max(began.elapsed() / 50).min(SIGNS)).await;
            }
        };
        let guard = async {
            loop {
                tokio::time::sleep(SIGNS).await;
                if let Err(failure) = watch.check(self).await {
                    return failure;
                }
            }
        };
        let result = tokio::select! {
            result = wait => result,
            failure = guard => Err(failure),
        };
        result.map_err(|Failure(finding)| {
            if finding.hosts.is_empty() { finding.on(&self.host.name).into() } else { Failure(finding) }
        })
    }
}
