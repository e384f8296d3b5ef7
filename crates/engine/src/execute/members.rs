//! Changes etcd's members. Each attempt looks at the list first, so none is made twice.

use futures_util::future::join_all;
use kubeplant_core::layout::ETCD_UNIT;
use kubeplant_core::plan::MemberChange;

use super::Job;
use crate::clients::etcd::Member;
use crate::failure::Result;
use crate::gates::{Seen, Watch};

impl Job<'_> {
    pub(super) async fn change_member(&self, via: &str, change: MemberChange, peer_url: &str) -> Result {
        let etcd = self.run.control.etcd(via).await?;
        // etcd refuses a change for some seconds after a member came or went, and a promotion until the learner has caught up.
        let attempt = async || {
            etcd.read().await?;
            let members = etcd.members().await?;
            let member = members.iter().find(|member| member.peer_urls.iter().any(|url| url == peer_url));
            match (change, member) {
                (MemberChange::AddLearner, None) => etcd.add_learner(peer_url).await?,
                (MemberChange::Promote, Some(member)) if member.learner => etcd.promote(member.id).await?,
                (MemberChange::Promote, None) => return Err(Seen::NotYet("it is not a member".into())),
                (MemberChange::Remove, Some(member)) => {
                    self.keeps_quorum(&members, member).await?;
                    etcd.remove(member.id).await?;
                }
                _ => {}
            }
            Ok(())
        };
        let watch = if change == MemberChange::Promote {
            Watch::units(&[ETCD_UNIT]).for_seconds(900)
        } else {
            Watch::nothing().for_seconds(60)
        };
        self.until("etcd accepts the change", watch, attempt).await
    }

    async fn keeps_quorum(&self, members: &[Member], leaving: &Member) -> Result<(), Seen> {
        let staying: Vec<&Member> =
            members.iter().filter(|member| !member.learner && member.id != leaving.id).collect();
        let hosts = self
            .run
            .spec
            .etcd_hosts()
            .filter(|host| staying.iter().any(|member| member.peer_urls.contains(&host.etcd_peer_url())));
        self.etcd_spare(&hosts.map(|host| host.name.clone()).collect::<Vec<_>>(), staying.len() / 2 + 1).await
    }

    /// Whether at least `needed` of the members on `hosts` serve.
    pub(crate) async fn etcd_spare(&self, hosts: &[String], needed: usize) -> Result<(), Seen> {
        let read = async |host: &String| -> Result { Ok(self.run.control.etcd(host).await?.read().await?) };
        let healthy = join_all(hosts.iter().map(read)).await.iter().filter(|result| result.is_ok()).count();
        Seen::when(
            healthy >= needed,
            format!("{healthy} of the members on {} are healthy, and {needed} are needed", hosts.join(", ")),
        )
    }
}
