//! What draining nodes and changing their version would upset.

use std::collections::BTreeSet;

use crate::settings::Version;

#[derive(Clone, Debug, Default)]
pub struct Disruption {
    /// The pods whose eviction the API server denied in a dry run.
    pub blocked: Vec<Blocked>,
    /// The pods that no controller would start again, each as its node and `NAMESPACE/NAME`.
    pub unmanaged: Vec<(String, String)>,
    /// The deprecated APIs that clients have asked for, each with the release that removes it.
    pub deprecated: BTreeSet<(Version, String)>,
}

#[derive(Clone, Debug)]
pub struct Blocked {
    pub node: String,
    /// `NAMESPACE/NAME`, like a budget.
    pub pod: String,
    pub by: Obstacle,
}

#[derive(Clone, Debug)]
pub enum Obstacle {
    /// This budget allows no eviction until more of its pods are healthy.
    Spent(String),
    /// This budget allows none even then.
    Strict(String),
    /// The API server evicts no pod that two budgets select.
    Overlap,
}

/// Reads the deprecated APIs in use from an API server's metrics.
pub fn deprecated_apis(metrics: &str) -> impl Iterator<Item = (Version, String)> {
    metrics.lines().filter_map(|line| {
        let (labels, _) = line.strip_prefix("apiserver_requested_deprecated_apis{")?.split_once('}')?;
        let label = |name: &str| {
            labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\"")?.strip_suffix('"'))
        };
        let (major, minor) = label("removed_release")?.split_once('.')?;
        let version = [label("group")?, label("version")?].join("/");
        let api = format!("{} in {}", label("resource")?, version.trim_start_matches('/'));
        Some((Version(major.parse().ok()?, minor.parse().ok()?, 0), api))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_api_with_a_date_of_removal_counts() {
        let metrics = r#"# TYPE apiserver_requested_deprecated_apis gauge
apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1
apiserver_requested_deprecated_apis{group="a.k8s.io",removed_release="1.34",resource="bs",subresource="",version="v1beta1"} 1"#;
        let found: Vec<_> = deprecated_apis(metrics).collect();
        assert_eq!(found, [(Version(1, 34, 0), "bs in a.k8s.io/v1beta1".to_owned())]);
    }
}
