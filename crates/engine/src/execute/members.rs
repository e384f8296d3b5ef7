//! Changes etcd's members. Each attempt looks at the list first, so none is made twice.

use std::time::Duration;

use futures_util::future::join_all;
use kubeplant_core::Finding;
use kubeplant_core::layout::{ETCD_CLIENT_PORT, EVENTS_UNIT};
use kubeplant_core::plan::MemberChange;
use kubeplant_core::spec::url_is_at;

use super::{Event, Job};
use crate::clients::etcd::Member;
use crate::failure::Result;
use crate::gates::{Seen, Watch};

const PATIENCE: Duration = Duration::from_secs(2);

impl Job<'_> {
    /// `port` is the one for clients, which tells the first etcd from that for events.
    pub(super) async fn change_member(
        &self,
        port: u16,
        via: &str,
        change: MemberChange,
        peer_url: &str,
    ) -> Result {
        let etcd = self.run.control.etcd_at(via, port).await?;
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
                    self.keeps_quorum(port, &members, member).await?;
                    self.hand_over(port, via, member.id).await;
                    etcd.remove(member.id).await?;
                }
                _ => {}
            }
            Ok(())
        };
        let watch = if change == MemberChange::Promote {
            let own =
                if port == ETCD_CLIENT_PORT { Watch::etcd(self.host) } else { Watch::units(&[EVENTS_UNIT]) };
            own.for_seconds(900)
        } else {
            Watch::nothing().for_seconds(60)
        };
        self.until("etcd accepts the change", watch, attempt).await
    }

    /// Has the member on `heir` lead, if `member` does now. That only spares the others an election.
    async fn hand_over(&self, port: u16, heir: &str, member: u64) -> Option<()> {
        let status = async |host: &str| {
            self.run.control.etcd_at(host, port).await.ok()?.with_timeout(PATIENCE).status().await.ok()
        };
        let heir = status(heir).await.filter(|heir| heir.leader == member)?;
        for host in self.run.spec.etcd_hosts() {
            if status(&host.name).await.is_some_and(|own| own.member_id == member) {
                return self
                    .run
                    .control
                    .etcd_at(&host.name, port)
                    .await
                    .ok()?
                    .hand_lead_to(heir.member_id)
                    .await
                    .ok();
            }
        }
        None
    }

    pub(super) async fn defragment(&self) -> Result {
        let etcd = self.run.control.etcd(&self.host.name).await?;
        let before = etcd.status().await?;
        if let Some(heir) = self.run.spec.etcd_hosts().find(|other| other.name != self.host.name) {
            self.hand_over(ETCD_CLIENT_PORT, &heir.name, before.member_id).await;
        }
        etcd.with_timeout(Duration::from_secs(1800)).defragment().await?;
        let after = etcd.status().await?;
        if after.errors.iter().any(|error| error.contains("NOSPACE"))
            && after.db_size < self.host.settings.etcd_quota_backend_bytes
        {
            etcd.disarm_no_space(after.member_id).await?;
        }
        let [before, after] = [before, after].map(|status| status.db_size as f64 / 1e6);
        let note = Finding::note(
            "etcd.defragmented",
            format!("the database went from {before:.1} MB to {after:.1} MB"),
        );
        self.report(Event::Finding(note.on(&self.host.name)));
        Ok(())
    }

    async fn keeps_quorum(&self, port: u16, members: &[Member], leaving: &Member) -> Result<(), Seen> {
        let staying: Vec<&Member> =
            members.iter().filter(|member| !member.learner && member.id != leaving.id).collect();
        let hosts = self.run.spec.etcd_hosts().filter(|host| {
            staying.iter().any(|member| member.peer_urls.iter().any(|url| url_is_at(url, host.access_ip)))
        });
        self.etcd_spare(port, &hosts.map(|host| host.name.clone()).collect::<Vec<_>>(), staying.len() / 2 + 1)
            .await
    }

    /// Whether at least `needed` of the members on `hosts` serve.
    pub(crate) async fn etcd_spare(&self, port: u16, hosts: &[String], needed: usize) -> Result<(), Seen> {
        let read =
            async |host: &String| -> Result { Ok(self.run.control.etcd_at(host, port).await?.read().await?) };
        let healthy = join_all(hosts.iter().map(read)).await.iter().filter(|result| result.is_ok()).count();
        Seen::when(
            healthy >= needed,
            format!("{healthy} of the members on {} are healthy, and {needed} are needed", hosts.join(", ")),
        )
    }
}
