//! Speaks frames to one agent.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::process::{Child, ChildStdout, Stdio};
use std::sync::Arc;

use kubeplant_protocol::wire::{self, Frame, StreamId};
use kubeplant_protocol::{Command, Error, FileOp, Output, Request, Response};
use tempfile::TempDir;

pub struct Agent {
    pub child: Child,
    output: BufReader<ChildStdout>,
    last: StreamId,
    early: Vec<(StreamId, Result<Response, Error>)>,
    directory: Arc<TempDir>,
}

impl Agent {
    pub fn start() -> Agent {
        Agent::start_in(Arc::new(tempfile::tempdir().unwrap()))
    }

    /// Another agent with the same directory.
    pub fn beside(&self) -> Agent {
        Agent::start_in(self.directory.clone())
    }

    fn start_in(directory: Arc<TempDir>) -> Agent {
        let mut unshare = std::process::Command::new("unshare");
        unshare.args(["--mount", "--net", "--propagation=private", env!("CARGO_BIN_EXE_kubeplant-agent")]);
        let mut child =
            unshare.env("LEAK", "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut output, mut line) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        output.read_line(&mut line).unwrap();
        assert_eq!(line.trim_end(), wire::greeting(), "these tests need root");
        Agent { child, output, last: 0, early: Vec::new(), directory }
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.directory.path().canonicalize().unwrap().display())
    }

    pub fn post(&mut self, frame: Frame) {
        self.child.stdin.as_mut().unwrap().write_all(&frame.encode().unwrap()).unwrap();
    }

    pub fn open(&mut self, request: Request) -> StreamId {
        self.last += 1;
        self.post(Frame::Open(self.last, request));
        self.last
    }

    pub fn frame(&mut self) -> Frame {
        Frame::read(&mut self.output).unwrap()
    }

    pub fn answer(&mut self, id: StreamId) -> Result<Response, Error> {
        loop {
            if let Some(index) = self.early.iter().position(|(of, _)| *of == id) {
                return self.early.remove(index).1;
            }
            if let Frame::Answer(of, answer) = self.frame() {
                self.early.push((of, answer));
            }
        }
    }

    pub fn call(&mut self, request: Request) -> Result<Response, Error> {
        let id = self.open(request);
        self.answer(id)
    }

    pub fn file(&mut self, operation: FileOp) -> Result<(), Error> {
        self.call(Request::File(operation)).map(|response| assert_eq!(response, Response::Done))
    }

    /// A script that runs in the test's directory.
    pub fn script(&self, script: &str) -> Command {
        let argv = ["bash", "-ec", &format!("cd '{}'\n{script}", self.path(""))].map(String::from).into();
        Command { argv, timeout_seconds: 120, interruptible: true, ..Command::default() }
    }

    pub fn run(&mut self, command: Command) -> Output {
        let Response::Output(output) = self.call(Request::Run(command)).unwrap() else { panic!() };
        output
    }

    /// The script's output, with each run of white space as one space.
    #[track_caller]
    pub fn sh(&mut self, script: &str) -> String {
        let output = self.run(self.script(script));
        assert_eq!(output.code, Some(0), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn until(&mut self, test: &str) {
        self.sh(&format!("until {test}; do sleep 0.02; done"));
    }

    /// Runs `work` in the agent's network. Sockets that it opens stay there.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let network = std::fs::File::open(format!("/proc/{}/ns/net", self.child.id())).unwrap();
        let enter = || rustix::thread::move_into_link_name_space(network.as_fd(), None).map(|()| work());
        std::thread::scope(|scope| scope.spawn(enter).join().unwrap().unwrap())
    }

    pub fn hang_up(&mut self) {
        self.child.stdin = None;
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.hang_up();
        let _ = self.child.wait();
    }
}
