//! A lab with an inventory, and ways to run kubeplant and kubectl on it.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use kubeplant_lab::{Lab, Lock, Roles};
use serde_json::Value;

pub struct Site {
    pub lab: Lab,
    pub inventory: PathBuf,
    /// Last, so that the hosts are gone before the next test begins.
    _turn: Option<Lock>,
}

/// A finished run with `--output json`.
#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub events: Vec<Value>,
    pub text: String,
}

pub fn roles(control_plane: &[u32], etcd: &[u32], nodes: &[u32]) -> Roles {
    Roles { control_plane: control_plane.into(), etcd: etcd.into(), nodes: nodes.into() }
}

/// Waits for something that the cluster does by itself.
#[track_caller]
pub fn eventually<T, E: std::fmt::Debug>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + Duration::from_secs(300);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < deadline, "waited in vain until {what}: {error:?}"),
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() && std::env::var_os("KUBEPLANT_TEST_KEEP").is_some() {
            self.lab.keep().ok();
        }
    }
}

impl Site {
    pub fn start(hosts: u32, roles: &Roles) -> Site {
        let turn = Lab::exclusive().unwrap();
        Site::on(Lab::start("cluster", hosts).unwrap(), roles, Some(turn))
    }

    /// Its hosts have firewalls, a proxy, openssl and strace, all turned off.
    pub fn equipped(hosts: u32, roles: &Roles) -> Site {
        let turn = Lab::exclusive().unwrap();
        Site::on(Lab::start_equipped("cluster", hosts).unwrap(), roles, Some(turn))
    }

    pub fn with_docker(hosts: u32, roles: &Roles) -> Site {
        let turn = Lab::exclusive().unwrap();
        Site::on(Lab::start_with_docker("cluster", hosts).unwrap(), roles, Some(turn))
    }

    /// node1 is a container, and node2 a virtual machine.
    pub fn with_machine(roles: &Roles) -> Site {
        let turn = Lab::exclusive().unwrap();
        let lab = Lab::start("cluster", 1).unwrap();
        lab.add_machine().unwrap();
        Site::on(lab, roles, Some(turn))
    }

    /// Equipped hosts that never get a cluster, and so need not wait for their turn.
    pub fn bare(name: &str, hosts: u32, roles: &Roles) -> Site {
        Site::on(Lab::start_equipped(name, hosts).unwrap(), roles, None)
    }

    fn on(lab: Lab, roles: &Roles, turn: Option<Lock>) -> Site {
        let inventory = lab.write_inventory(&lab.dir().join("inventory"), roles).unwrap();
        Site { lab, inventory, _turn: turn }
    }

    pub fn assign(&self, roles: &Roles) {
        self.lab.write_inventory(self.inventory.parent().unwrap(), roles).unwrap();
    }

    /// Replaces the variables that win over the lab's.
    pub fn set(&self, variables: &str) {
        std::fs::write(self.inventory.with_file_name("group_vars/all/test.yml"), variables).unwrap();
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.lab.operator(env!("CARGO_BIN_EXE_kubeplant"));
        command.args(shlex::split(line).unwrap()).arg("-i").arg(&self.inventory);
        command.env("XDG_CACHE_HOME", self.lab.dir().join("cache")).stdin(Stdio::null());
        command
    }

    pub fn run(&self, line: &str) -> Run {
        let run = Run::of(self.command(line).args(["--output", "json"]).output().unwrap());
        let summary = run.events.last().unwrap_or_else(|| panic!("{}", run.text));
        eprintln!(
            "kubeplant {line}: {:?} after {} s, {} changed",
            run.code, summary["seconds"], summary["changed"]
        );
        for step in run.of_type("step").iter().filter(|step| step["seconds"].as_f64() > Some(20.0)) {
            eprintln!("  {} s on {} to {}", step["seconds"], step["host"], step["name"]);
        }
        assert!(summary["type"] == "summary" && summary["ok"] == (run.code == Some(0)), "{}", run.text);
        run
    }

    #[track_caller]
    pub fn expect(&self, line: &str, code: i32) -> Run {
        let run = self.run(line);
        assert_eq!(run.code, Some(code), "kubeplant {line}:\n{}", run.text);
        run
    }

    /// Applies, and sees that nothing is left to do.
    #[track_caller]
    pub fn apply(&self) -> Run {
        let run = self.expect("apply --yes", 0);
        let again = self.expect("plan --exit-code", 0);
        // What is left as it runs is told on every run.
        let standing = ["setting.kept", "takeover.left-running", "encryption.setting-overruled"];
        let news = again.events.iter().filter(|event| !standing.iter().any(|id| event["id"] == *id));
        assert_eq!(news.count(), 1, "{}", again.text);
        run
    }

    pub fn apply_until(&self, word: &str) -> Child {
        self.run_until("apply --yes", word)
    }

    pub fn kill_after(&self, line: &str, word: &str) {
        let mut child = self.run_until(line, word);
        child.kill().unwrap();
        child.wait().unwrap();
    }

    /// Starts a command, and returns once it has finished a step whose line holds `word`.
    pub fn run_until(&self, line: &str, word: &str) -> Child {
        let mut child = self.command(line).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains(word)), "no step had {word:?}");
        child
    }

    #[track_caller]
    pub fn sh(&self, host: u32, script: &str) -> String {
        self.lab
            .host(host)
            .sh(script)
            .unwrap_or_else(|error| panic!("on node{host}: {error:#}"))
            .trim_end()
            .to_owned()
    }

    pub fn fails(&self, host: u32, script: &str) -> bool {
        self.lab.host(host).sh(script).is_err()
    }

    #[track_caller]
    pub fn kubectl(&self, host: u32, arguments: &str) -> String {
        self.sh(host, &format!("kubectl --kubeconfig /etc/kubernetes/admin.conf {arguments}"))
    }

    pub fn pause_image(&self, host: u32) -> String {
        self.sh(host, r#"sed -n 's/^sandbox = "\(.*\)"/\1/p' /etc/containerd/config.toml"#)
    }

    /// Starts a pause pod through `control_plane`, and returns its address. `more` goes into its spec.
    pub fn pod(&self, control_plane: u32, name: &str, node: u32, container: &str, more: &str) -> String {
        let pod = format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{nodeName: node{node}, tolerations: [{{operator: Exists}}], \
             containers: [{{name: pause, image: '{}', {container}}}], {more}}}}}",
            self.pause_image(node)
        );
        // After an etcd host loses power, some requests hang until the API server gives up its connection.
        let kubectl = "kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout=10s";
        let ask = |what: &str, arguments: String| {
            eventually(what, || self.lab.host(control_plane).sh(&format!("{kubectl} {arguments}")))
        };
        ask("the API takes the pod", format!("apply -f - <<'END'\n---\n{pod}\nEND"));
        ask("the pod is ready", format!("wait --for=condition=Ready pod/{name} --timeout=10s"));
        ask("the pod has an address", format!("get pod {name} -o jsonpath={{.status.podIP}}"))
    }

    /// A script that runs `command` in the network of the pod with this address.
    pub fn in_pod(address: &str, command: &str) -> String {
        format!(
            "for n in /run/netns/cni-*; do if nsenter --net=$n ip -o addr | grep -q ' {address}/'; then exec nsenter --net=$n {command}; fi; done; exit 9"
        )
    }

    /// What would change if any service or container on the hosts restarted. A proof's pods outlive its run by
    /// a moment, and are left out.
    pub fn processes(&self, hosts: impl IntoIterator<Item = u32>) -> Vec<String> {
        let script = r#"systemctl show -p InvocationID etcd containerd kubelet
ctr -n k8s.io tasks ls | sort | while read -r id rest; do
  config=/run/containerd/io.containerd.runtime.v2.task/k8s.io/$id/config.json
  echo "$(grep -so 'sandbox-name":"[^"]*' "$config" | cut -d'"' -f3)" $id $rest
done | sed /^kubeplant-proof-/d"#;
        hosts.into_iter().map(|host| self.sh(host, script)).collect()
    }

    /// Runs each command while other threads keep every core busy. None may find anything.
    #[track_caller]
    pub fn assert_no_alarm(&self, commands: &[&str]) {
        let done = AtomicBool::new(false);
        let runs: Vec<_> = std::thread::scope(|scope| {
            for _ in 0..2 * std::thread::available_parallelism().unwrap().get() {
                scope.spawn(|| {
                    while !done.load(Ordering::Relaxed) {
                        std::hint::spin_loop()
                    }
                });
            }
            let runs =
                commands.iter().map(|line| self.command(line).args(["--output", "json"]).output()).collect();
            done.store(true, Ordering::Relaxed);
            runs
        });
        for run in runs.into_iter().map(|output| Run::of(output.unwrap())) {
            assert!(run.code == Some(0) && run.findings().is_empty(), "{}", run.text);
        }
    }

    pub fn wait_until_healthy(&self) {
        eventually("the cluster is healthy", || {
            Some(self.run("status"))
                .filter(|run| run.code != Some(0) || !run.findings().is_empty())
                .map_or(Ok(()), |run| Err(run.text))
        });
    }
}

impl Run {
    pub fn of(output: Output) -> Run {
        let (stdout, stderr) =
            (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        let events: Vec<Value> = stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Run { code: output.status.code(), events, text: stdout + &stderr }
    }

    pub fn of_type(&self, kind: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["type"] == kind).collect()
    }

    /// The hosts share this machine's disk, so the warning that it is slow may be true at any time.
    pub fn findings(&self) -> Vec<&Value> {
        self.of_type("finding").into_iter().filter(|finding| finding["id"] != "etcd.slow-disk").collect()
    }

    #[track_caller]
    pub fn finding(&self, id: &str) -> &Value {
        self.of_type("finding")
            .into_iter()
            .find(|finding| finding["id"] == id)
            .unwrap_or_else(|| panic!("no {id} in:\n{}", self.text))
    }

    pub fn changed(&self) -> u64 {
        self.events.last().unwrap()["changed"].as_u64().unwrap()
    }

    pub fn has_proved(&self) -> bool {
        self.of_type("step").iter().any(|step| step["name"].as_str().unwrap().starts_with("prove"))
    }
}
