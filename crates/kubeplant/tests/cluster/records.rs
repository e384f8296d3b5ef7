//! A cluster on which a newer kubeplant has written, or whose records are damaged.

use crate::site::{Site, roles};

const STATE: &str = "/var/lib/kubeplant";

fn assert_refused(site: &Site, id: &str, names: &str) {
    for line in ["apply --yes", "certs renew --yes", "reset --yes"] {
        assert!(site.expect(line, 3).finding(id).to_string().contains(names), "{line}");
    }
}

#[test]
#[ignore = "slow"]
fn slow_records_that_cannot_be_read_are_not_overwritten() {
    let site = Site::start(1, &roles(&[1], &[1], &[1]));
    site.apply();

    site.sh(
        1,
        &format!(r#"cp {STATE}/settings.json /root/good; echo '{{"version": 2}}' >{STATE}/settings.json"#),
    );
    assert_refused(&site, "host.newer-record", "settings.json has format 2");
    site.sh(1, &format!("head -c 200 /root/good >{STATE}/settings.json"));
    assert_refused(&site, "host.damaged-record", "settings.json");
    site.expect("apply --yes --ignore host.damaged-record", 0);
    site.sh(1, &format!("cmp /root/good {STATE}/settings.json"));

    for (name, data) in
        [("kubeplant-removed", "version=2"), ("kubeplant-addon-later", r#"'record.json={"version": 2}'"#)]
    {
        site.kubectl(1, &format!("-n kube-system create configmap {name} --from-literal {data}"));
        if let Some(addon) = name.strip_prefix("kubeplant-addon-") {
            site.kubectl(1, &format!("-n kube-system label configmap {name} kubeplant.io/addon={addon}"));
        }
        assert_refused(&site, "host.newer-record", name);
        site.kubectl(1, &format!("-n kube-system delete configmap {name}"));
    }

    let (note, before) = (format!("{STATE}/pending/restart-kubelet.service"), site.processes([1]));
    site.sh(1, &format!(r#"mkdir -p {STATE}/pending; echo '{{"version": 2}}' >{note}"#));
    let run = site.run("apply --yes");
    assert!(run.code != Some(0) && run.finding("host.newer-record").to_string().contains(&note));
    assert_eq!(site.sh(1, &format!("cat {note}; rm {note}")), r#"{"version": 2}"#);
    assert_eq!(site.processes([1]), before);

    // A backup is still taken, but only that version may restore it.
    let backup = site.lab.dir().join("backup.tar").display().to_string();
    site.sh(
        1,
        &format!(
            r#"cp {STATE}/node.json /root/good; sed -i 's/"version": 1/"version": 2/' {STATE}/node.json"#
        ),
    );
    site.expect(&format!("etcd backup {backup}"), 0);
    site.sh(1, &format!("cp /root/good {STATE}/node.json"));
    let run = site.expect(&format!("etcd restore --yes {backup}"), 3);
    assert!(run.finding("host.newer-record").to_string().contains("the backup's node.json"));
    site.apply();
}
