//! Applies an add-on's objects, waits for its pods, and prunes what it no longer has.

use std::cell::RefCell;
use std::collections::HashMap;

use kubeplant_core::Finding;
use kubeplant_core::addons::record::{self, Held, MARK, RECORDS, Record};
use kubeplant_core::addons::{Addon, Source, Stage, live};
use serde_json::Value;

use super::Job;
use crate::clients::Error;
use crate::clients::kube::{MISTYPED, Resources, escape, text};
use crate::failure::{Failure, Result};
use crate::gates::{Seen, Watch};
use crate::sources::manifests;

/// How long a new definition or a webhook that has just started may turn objects away.
const SETTLING_SECONDS: u64 = 90;

/// One add-on's installation.
struct Work<'a> {
    job: &'a Job<'a>,
    addon: &'a Addon,
    /// By API version.
    resources: RefCell<HashMap<String, Resources>>,
    /// What was applied, with each workload as the API server took it.
    applied: Vec<(Held, Option<Value>)>,
    /// The objects that were changed or deleted, as they were.
    replaced: Vec<(String, Value)>,
}

pub(super) fn title(object: &Value) -> String {
    format!("the {} {}", text(&object["kind"]), text(&object["metadata"]["name"]))
}

impl Job<'_> {
    pub(super) async fn install_addon(&self, addon: &Addon, wait: bool) -> Result {
        let released = match &addon.source {
            Some(Source::Chart(chart)) => self.render(addon, chart).await?,
            Some(Source::Manifest(manifest)) => {
                manifests::read(&self.run.cache, self.run.spec, addon, manifest).await?
            }
            None => Vec::new(),
        };
        let objects = manifests::assemble(addon, released)?;
        let earlier = self.record(&addon.name).await?.objects;
        // From here on the add-on is kubeplant's, and counts as unfinished.
        self.apply(&Record { digest: String::new(), objects: earlier.clone() }.object(&addon.name)).await?;

        let mut work = Work {
            job: self,
            addon,
            resources: RefCell::default(),
            applied: Vec::new(),
            replaced: Vec::new(),
        };
        let outcome = work.run(&objects, &earlier, wait).await;
        if let Err(Failure(finding)) = outcome {
            work.note(&earlier).await.ok();
            return Err(work.roll_back(*finding).await.into());
        }
        let objects: Vec<Held> = work.applied.into_iter().map(|(held, _)| held).collect();
        self.apply(&Record { digest: addon.digest(), objects }.object(&addon.name)).await
    }

    pub(super) async fn remove_addon(&self, name: &str, prune: bool) -> Result {
        if prune {
            self.prune(name, self.record(name).await?.objects.iter().collect(), &mut Vec::new()).await?;
        }
        self.delete(&format!("{RECORDS}/{}", record::name_of(name))).await
    }

    async fn record(&self, name: &str) -> Result<Record> {
        let path = format!("{RECORDS}/{}", record::name_of(name));
        Ok(self
            .request(async |kube| kube.get(&path).await)
            .await?
            .as_ref()
            .map(Record::read)
            .unwrap_or_default())
    }

    /// The last to come goes first, so that a webhook still runs for what it guards. Adds to `gone` what it deletes.
    async fn prune(&self, addon: &str, objects: Vec<&Held>, gone: &mut Vec<(String, Value)>) -> Result {
        let mut kept = Vec::new();
        for Held { path, .. } in objects.into_iter().rev() {
            let live = self.request(async |kube| kube.get(path).await).await?;
            match live.filter(|live| live::belongs_to(addon, live)) {
                Some(live) if live::is_precious(addon, &live) => kept.push(title(&live)),
                Some(live) => {
                    self.delete(path).await?;
                    gone.insert(0, (path.clone(), live::as_applied(&live)));
                }
                None => {}
            }
        }
        if !kept.is_empty() {
            let note =
                Finding::note("addon.kept", format!("these objects of {addon} may hold data, and stay"));
            let note = note.with_all("keeps", kept).fix("delete those that you no longer need with kubectl");
            self.report(crate::Event::Finding(note));
        }
        Ok(())
    }
}

impl Work<'_> {
    async fn run(&mut self, objects: &[Value], earlier: &[Held], wait: bool) -> Result {
        for object in objects {
            self.apply(object.clone()).await?;
        }
        self.note(earlier).await?;
        if wait {
            // The other pods of a pod network may need cluster DNS, which comes after it.
            let is_due = |workload: &&Value| {
                self.addon.stage != Stage::Network
                    || workload["spec"]["template"]["spec"]["hostNetwork"] == true
            };
            let workloads: Vec<&Value> =
                self.applied.iter().filter_map(|(_, workload)| workload.as_ref()).filter(is_due).collect();
            self.job.await_workloads(self.addon, &workloads).await?;
        }
        // What has been renamed goes first, since a webhook may refuse the same thing twice.
        let mut staying: Vec<String> = self.applied.iter().map(|(held, _)| held.path.clone()).collect();
        for object in &self.addon.later {
            let place = async || self.place(&mut object.clone()).await;
            let watch = Watch::nothing().for_seconds(SETTLING_SECONDS);
            staying.push(self.job.until(&format!("the API knows {}", title(object)), watch, place).await?);
        }
        let dropped = earlier.iter().filter(|old| !staying.contains(&old.path));
        self.job.prune(&self.addon.name, dropped.collect(), &mut self.replaced).await?;
        for object in &self.addon.later {
            self.apply(object.clone()).await?;
        }
        Ok(())
    }

    /// Records all that may be there now, so that a run which ends here leaves nothing unaccounted for.
    async fn note(&self, earlier: &[Held]) -> Result {
        let applied = self.applied.iter().map(|(held, _)| held);
        let others = earlier.iter().filter(|old| applied.clone().all(|held| held.path != old.path));
        let objects = applied.clone().chain(others).cloned().collect();
        self.job.apply(&Record { digest: String::new(), objects }.object(&self.addon.name)).await
    }

    /// Where the API serves the object, which gets a namespace exactly if its kind has them.
    async fn place(&self, object: &mut Value) -> Result<String, Seen> {
        let (version, kind) = (text(&object["apiVersion"]).to_owned(), text(&object["kind"]).to_owned());
        let known = || self.resources.borrow().get(&version)?.find(&kind);
        if known().is_none() {
            let resources = self.job.kube().await?.resources(&version).await?;
            self.resources.borrow_mut().insert(version.clone(), resources);
        }
        let resource =
            known().ok_or_else(|| Seen::NotYet(format!("the API has no kind {kind} in {version}")))?;
        let usual = match &self.addon.source {
            Some(Source::Chart(chart)) => &chart.namespace,
            _ => "default",
        };
        let namespace = Some(text(&object["metadata"]["namespace"]))
            .filter(|own| !own.is_empty())
            .unwrap_or(usual)
            .to_owned();
        let within =
            if resource.namespaced { format!("/namespaces/{}", escape(&namespace)) } else { String::new() };
        object["metadata"]["namespace"] = resource.namespaced.then_some(namespace).into();
        Ok(format!(
            "{}{within}/{}/{}",
            resource.group_path,
            resource.plural,
            escape(text(&object["metadata"]["name"]))
        ))
    }

    async fn apply(&mut self, object: Value) -> Result {
        let (kube, name) = (self.job.kube().await?, self.addon.name.as_str());
        let (title, manager) = (title(&object), live::manager(name));
        let rejected = |why: String| {
            Finding::error(
                "addon.rejected",
                format!("the API server refuses {title} of {}", self.addon.title),
            )
            .with("saw", why)
        };
        let attempt = async || {
            let mut object = object.clone();
            let path = self.place(&mut object).await?;
            let before = kube.get(&path).await?;
            // Only what kubeplant has created is ever deleted again.
            if before.as_ref().is_none_or(|live| live["metadata"]["annotations"][MARK] == name) {
                object["metadata"]["annotations"][MARK] = name.into();
            }
            match kube.apply_at(&path, &manager, &object).await {
                Ok(live) => Ok((path, before, live)),
                Err(error) if is_final(&error) => Err(Seen::Fatal(rejected(error.to_string()).into())),
                Err(error) => Err(error.into()),
            }
        };
        let condition = format!("the API server takes {title}");
        let (path, before, live) =
            self.job.until(&condition, Watch::nothing().for_seconds(SETTLING_SECONDS), attempt).await?;
        let fingerprint = live::fingerprint(&live);
        // A definition may have objects in its new version by now, and a claim cannot shrink.
        let can_go_back =
            !["CustomResourceDefinition", "PersistentVolumeClaim"].contains(&text(&live["kind"]));
        let before = before.as_ref().map(live::as_applied);
        if let Some(before) = before.filter(|before| can_go_back && *before != live::as_applied(&live)) {
            self.replaced.push((path.clone(), before));
        }
        self.applied.push((Held { path, fingerprint }, Some(live).filter(live::is_workload)));
        Ok(())
    }

    async fn roll_back(&self, finding: Finding) -> Finding {
        let manager = live::manager(&self.addon.name);
        for (path, object) in &self.replaced {
            if let Err(failure) =
                self.job.request(async |kube| kube.apply_at(path, &manager, object).await).await
            {
                return finding
                    .with("undone", format!("rolling the change back failed: {}", failure.summary()));
            }
        }
        let undone = "the change to the objects that it had before was rolled back";
        finding.with_all("undone", (!self.replaced.is_empty()).then_some(undone))
    }
}

fn is_final(error: &Error) -> bool {
    let Error::Status { code, message } = error else { return false };
    matches!(code, 400..=403 | 405..=408 | 410..=428)
        || [MISTYPED, "the Secret is not valid"].iter().any(|sign| message.contains(sign))
}
