//! Makes a member's new data beside the old.

use kubeplant_core::Finding;
use kubeplant_core::plan::Stage;

use super::Job;
use crate::failure::{Result, STEP_FAILED};

impl Job<'_> {
    pub(super) async fn stage(&self, stage: Stage) -> Result {
        let (remote, host, work) = (self.remote, self.host, &self.host.etcd_staging_dir());
        match stage {
            Stage::Upload(snapshot) => remote.upload(snapshot, work).await,
            Stage::Replay(directory) => {
                remote.replay_all(host, &directory, work).await?.map(drop).map_err(|log| {
                    Finding::error(STEP_FAILED, format!("etcd cannot use the data in {directory}"))
                        .with_all("log", log)
                        .into()
                })
            }
            Stage::Unpack { name, peer_url, revision } => {
                remote.unpack(host, work, &name, &peer_url, revision).await
            }
        }
    }
}
