//! Inventories in temporary directories.

#![allow(dead_code, reason = "each test program uses a part")]

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use kubeplant_inventory::{Diagnostic, Inventory, Options, Resolver};
use serde_json::Value as Json;

pub struct Site(tempfile::TempDir);

impl Site {
    pub fn new(files: &[(&str, &str)]) -> Site {
        let site = Site(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| site.write(name, text));
        site
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = PathBuf::from(self.path(name));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    /// Has `cp` make the file: one that this process had open for writing while another test's
    /// thread started a program would fail to run as "text file busy".
    pub fn script(&self, name: &str, text: &str) {
        let draft = format!("{name}~");
        self.write(&draft, text);
        assert!(
            std::process::Command::new("cp")
                .args([self.path(&draft), self.path(name)])
                .status()
                .unwrap()
                .success()
        );
        std::fs::set_permissions(self.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }

    pub fn options(&self, source: &str) -> Options {
        Options { sources: vec![self.path(source)], ..Options::default() }
    }

    /// Loads a source that has no fault at all.
    pub fn load(&self, source: &str) -> Inventory {
        clean(&self.options(source))
    }

    /// The one fault of a source.
    pub fn fault(&self, source: &str) -> Diagnostic {
        only(Inventory::load(&self.options(source)).1)
    }
}

pub fn clean(options: &Options) -> Inventory {
    let (inventory, faults) = Inventory::load(options);
    assert_eq!(faults, []);
    inventory
}

pub fn only(mut faults: Vec<Diagnostic>) -> Diagnostic {
    assert_eq!(faults.len(), 1, "{faults:#?}");
    faults.remove(0)
}

pub fn line(fault: &Diagnostic) -> Option<u32> {
    fault.origin.as_ref()?.line
}

pub fn get(resolver: &Resolver, host: &str, name: &str) -> Json {
    resolver.get(host, name).unwrap().unwrap_or_else(|| panic!("{name} is not set")).value.to_json()
}

/// The lines of `templates/cases.txt`: a template, and what Ansible makes of it.
pub fn template_cases() -> Vec<(String, Json)> {
    let lines = include_str!("../templates/cases.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let case = |line: &str| {
        let (template, result) = line.rsplit_once("  =>  ").unwrap();
        (template.replace('⏎', "\n"), serde_json::from_str(result).unwrap())
    };
    lines.map(case).collect()
}

/// The inventory of `templates/hosts.yml`, with the templates as the variables `t0`, `t1` and so on.
pub fn template_site<'a>(templates: impl Iterator<Item = &'a String>) -> Site {
    let vars: serde_json::Map<_, _> =
        templates.enumerate().map(|(i, text)| (format!("t{i}"), text.as_str().into())).collect();
    Site::new(&[
        ("hosts.yml", include_str!("../templates/hosts.yml")),
        ("host_vars/cp1.example.com.json", &Json::Object(vars).to_string()),
        ("files/note.txt", "  first\nsecond\n\n"),
        ("files/site.ini", "[net]\nmtu = 1450\n"),
        ("files/motd.j2", "{{ inventory_hostname_short }}{{ '\\t' }}{{ extra | default('') }}\n"),
        ("credentials/kept.creds", "k3pt-pa55 salt=abcdefgh\n"),
    ])
}

/// What the first `count` templates give: `["ok", value]`, `["undefined"]` or `["error"]`.
pub fn template_results(site: &Site, count: usize) -> Vec<Json> {
    let inventory = site.load("hosts.yml");
    let resolver = Resolver::new(&inventory, &[]);
    let result = |i| match resolver.get("cp1.example.com", &format!("t{i}")) {
        Ok(resolved) => serde_json::json!(["ok", resolved.unwrap().value.to_json()]),
        Err(fault) if fault.id == "inventory.unset-variable" => serde_json::json!(["undefined"]),
        Err(_) => serde_json::json!(["error"]),
    };
    (0..count).map(result).collect()
}
