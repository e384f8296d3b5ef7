//! Runs kubeplant in a directory, apart from this machine's Ansible configuration.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

pub const HOSTS: &str = "node1 ansible_host=198.51.100.11
node2 ansible_host=198.51.100.12
[kube_control_plane]
node1
[etcd]
node1
[kube_node]
node2
";

pub const VARS: &str = "group_vars/all/site.yml";

#[derive(Debug)]
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn kubeplant(directory: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubeplant"));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", directory);
    command.current_dir(directory).stdin(Stdio::null());
    command
}

impl Run {
    pub fn of(command: &mut Command) -> Run {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    pub fn json(&self) -> Value {
        assert_eq!(self.status, 0, "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// The objects of one type that `--output json` printed.
    pub fn objects(&self, kind: &str) -> Vec<Value> {
        let objects = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        objects.filter(|object| object["type"] == kind).collect()
    }

    /// Each finding as `severity id`.
    pub fn findings(&self) -> Vec<String> {
        let brief = |finding: &Value| format!("{} {}", text(&finding["severity"]), text(&finding["id"]));
        self.objects("finding").iter().map(brief).collect()
    }

    /// The finding at a line of a file.
    pub fn at(&self, file: &str, line: usize) -> Value {
        let here = |finding: &Value| text(&finding["file"]).ends_with(file) && finding["line"] == line;
        let found = self.objects("finding").into_iter().find(here);
        found.unwrap_or_else(|| panic!("nothing at {file}:{line} in:\n{}", self.stdout))
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub struct Site(tempfile::TempDir);

impl Site {
    pub fn new(files: &[(&str, &str)]) -> Site {
        let site = Site(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| site.write(name, text));
        site
    }

    /// Two hosts, with these variables for both.
    pub fn with(variables: &str) -> Site {
        Site::new(&[("hosts.ini", HOSTS), (VARS, variables)])
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path().join(name)).unwrap()
    }

    pub fn run(&self, line: &str) -> Run {
        Run::of(kubeplant(self.path()).args(shlex::split(line).unwrap()))
    }

    /// `check --offline` of hosts.ini in JSON.
    pub fn check(&self, flags: &str) -> Run {
        self.run(&format!("check --offline --output json -i hosts.ini {flags}"))
    }
}
