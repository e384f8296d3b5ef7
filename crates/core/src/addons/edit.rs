//! Changes to a released manifest, as data. One that finds nothing to change is an error.

use serde::Serialize;
use serde_json::{Value, json};

use crate::settings::PullPolicy;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Edit {
    /// Merges a patch into the object of this kind and name.
    Merge(&'static str, &'static str, Value),
    /// The same for the JSON that a ConfigMap holds under a key.
    Embedded {
        name: &'static str,
        key: &'static str,
        patch: Value,
    },
    /// Replaces a part of the text that a ConfigMap holds under a key.
    Text {
        name: &'static str,
        key: &'static str,
        from: &'static str,
        to: String,
    },
    /// Gives another image to each container whose repository ends like `of`.
    Image {
        of: &'static str,
        to: String,
        policy: &'static str,
    },
    /// Adds this Namespace, and puts all objects in it.
    Home(&'static str),
    /// Moves all that is in the namespace `from`.
    Namespace {
        from: &'static str,
        to: String,
    },
    Drop(&'static str, &'static str),
    /// Takes an init container out of a DaemonSet.
    DropInit(&'static str, &'static str),
}

/// Calico's installer fills this in. It is the only part of its CNI configuration that is not JSON.
const MTU: &str = "__CNI_MTU__";

impl Edit {
    pub(super) fn new_image(of: &'static str, to: String, policy: PullPolicy) -> Edit {
        Edit::Image { of, to, policy: policy.word() }
    }

    /// Merges `patch` into a container of a workload.
    pub(super) fn container(
        kind: &'static str,
        name: &'static str,
        container: &str,
        mut patch: Value,
    ) -> Edit {
        patch["name"] = container.into();
        Edit::pod(kind, name, json!({"containers": [patch]}))
    }

    pub(super) fn pod(kind: &'static str, name: &'static str, patch: Value) -> Edit {
        Edit::Merge(kind, name, json!({"spec": {"template": {"spec": patch}}}))
    }

    /// Gives a DaemonSet's pods the annotations by which Prometheus is commonly set to find them.
    pub(super) fn scraped(name: &'static str, port: u16, path: &str) -> Edit {
        let annotations = json!({"prometheus.io/scrape": "true", "prometheus.io/port": port.to_string(), "prometheus.io/path": path});
        Edit::Merge(
            "DaemonSet",
            name,
            json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}),
        )
    }

    pub(super) fn image(&self) -> Option<&str> {
        if let Edit::Image { to, .. } = self { Some(to) } else { None }
    }

    pub(super) fn apply(&self, objects: &mut Vec<Value>) -> Result<(), String> {
        let place = |objects: &[Value], kind: &str, name: &str| {
            let found = objects
                .iter()
                .position(|object| object["kind"] == kind && object["metadata"]["name"] == name);
            found.ok_or_else(|| format!("it has no {kind} {name}"))
        };
        match self {
            Edit::Merge(kind, name, patch) => {
                let at = place(objects, kind, name)?;
                merge(&mut objects[at], patch, "")
            }
            Edit::Embedded { name, key, patch } => {
                let at = place(objects, "ConfigMap", name)?;
                let (held, quoted) = (&mut objects[at]["data"][*key], format!("\"{MTU}\""));
                let text = held.as_str().unwrap_or_default().replace(MTU, &quoted);
                let mut value: Value =
                    serde_json::from_str(&text).map_err(|_| format!("{key} in {name} is not JSON"))?;
                merge(&mut value, patch, "")?;
                *held = format!("{value:#}").replace(&quoted, MTU).into();
                Ok(())
            }
            Edit::Text { name, key, from, to } => {
                let at = place(objects, "ConfigMap", name)?;
                let held = &mut objects[at]["data"][*key];
                let text = held.as_str().filter(|text| text.contains(from));
                *held =
                    text.ok_or_else(|| format!("{key} in {name} has no {from:?}"))?.replace(from, to).into();
                Ok(())
            }
            Edit::Image { of, to, policy } => set_images(objects, of, to, policy),
            Edit::Namespace { from, to } => {
                let at = place(objects, "Namespace", from)?;
                objects[at]["metadata"]["name"] = to.as_str().into();
                objects.iter_mut().for_each(|object| move_to(object, from, to));
                Ok(())
            }
            Edit::DropInit(name, container) => {
                let at = place(objects, "DaemonSet", name)?;
                let list = objects[at]["spec"]["template"]["spec"]["initContainers"].as_array_mut();
                let dropped = list.and_then(|list| {
                    Some(list.remove(list.iter().position(|own| own["name"] == *container)?))
                });
                dropped.map(drop).ok_or_else(|| format!("it has no init container {container}"))
            }
            Edit::Home(name) => {
                objects.iter_mut().for_each(|object| object["metadata"]["namespace"] = (*name).into());
                objects.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
                Ok(())
            }
            Edit::Drop(kind, name) => place(objects, kind, name).map(|at| drop(objects.remove(at))),
        }
    }
}

/// Maps merge by key, and null removes one. Containers, their variables and CNI plugins merge by name; any other
/// list is replaced.
fn merge(base: &mut Value, patch: &Value, key: &str) -> Result<(), String> {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            patch.iter().try_for_each(|(key, value)| match value {
                Value::Null => {
                    base.shift_remove(key);
                    Ok(())
                }
                _ => merge(base.entry(key).or_insert(Value::Null), value, key),
            })
        }
        (Value::Array(base), Value::Array(patch)) if ["containers", "env", "plugins"].contains(&key) => {
            let id = if key == "plugins" { "type" } else { "name" };
            for item in patch {
                match (base.iter_mut().find(|held| held[id] == item[id]), key) {
                    (Some(held), "env") => *held = item.clone(),
                    (Some(held), _) => merge(held, item, "")?,
                    (None, "containers") => return Err(format!("it has no container {}", item[id])),
                    (None, _) => base.push(item.clone()),
                }
            }
            Ok(())
        }
        (base, Value::Object(_)) => {
            *base = json!({});
            merge(base, patch, key)
        }
        (base, _) => {
            *base = patch.clone();
            Ok(())
        }
    }
}

fn set_images(objects: &mut [Value], of: &str, to: &str, policy: &str) -> Result<(), String> {
    let pods =
        objects.iter_mut().filter_map(|object| object.pointer_mut("/spec/template/spec")?.as_object_mut());
    let lists = pods.flatten().filter(|(key, _)| ["containers", "initContainers"].contains(&key.as_str()));
    let mut found = false;
    for container in lists.filter_map(|(_, list)| list.as_array_mut()).flatten() {
        let repository = container["image"].as_str().and_then(|image| image.split(':').next());
        if repository.is_some_and(|repository| repository.ends_with(of)) {
            (container["image"], container["imagePullPolicy"], found) = (to.into(), policy.into(), true);
        }
    }
    found.then_some(()).ok_or_else(|| format!("no container in it has the image {of}"))
}

fn move_to(value: &mut Value, from: &str, to: &str) {
    match value {
        Value::Object(entries) => {
            entries.iter_mut().for_each(|(key, value)| match key == "namespace" && value == from {
                true => *value = to.into(),
                false => move_to(value, from, to),
            })
        }
        Value::Array(items) => items.iter_mut().for_each(|item| move_to(item, from, to)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn daemon() -> Vec<Value> {
        let env = json!([{"name": "A", "valueFrom": {}}, {"name": "B", "value": "b"}]);
        let pod =
            json!({"containers": [{"name": "c", "image": "r/x/node:1", "env": env, "args": ["1", "2"]}]});
        vec![json!({"kind": "DaemonSet", "metadata": {"name": "d"}, "spec": {"template": {"spec": pod}}})]
    }

    #[test]
    fn variables_merge_by_name_and_other_lists_are_replaced() {
        let mut objects = daemon();
        let patch = json!({"env": [{"name": "A", "value": "a"}, {"name": "C", "value": "c"}], "args": ["3"], "limits": {"cpu": null}});
        Edit::container("DaemonSet", "d", "c", patch).apply(&mut objects).unwrap();
        Edit::new_image("x/node", "other:2".into(), PullPolicy::Never).apply(&mut objects).unwrap();
        let env =
            json!([{"name": "A", "value": "a"}, {"name": "B", "value": "b"}, {"name": "C", "value": "c"}]);
        assert_eq!(
            objects[0]["spec"]["template"]["spec"]["containers"],
            json!([{"name": "c", "image": "other:2", "env": env, "args": ["3"], "limits": {}, "imagePullPolicy": "Never"}])
        );
    }

    #[test]
    fn an_edit_without_a_target_is_an_error() {
        let edits = [
            Edit::container("DaemonSet", "d", "absent", json!({})),
            Edit::Drop("Deployment", "d"),
            Edit::new_image("x/cni", "other:2".into(), PullPolicy::Never),
        ];
        assert!(edits.iter().all(|edit| edit.apply(&mut daemon()).is_err()));
    }
}
