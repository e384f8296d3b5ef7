//! Commands, locks and the end of a connection.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use kubeplant_protocol::wire::{Frame, WINDOW};
use kubeplant_protocol::{Command, ErrorKind, MAX_OUTPUT, Request, Response};

use crate::client::Agent;

const GONE: &str = "! grep -qs '^State:.[^Z]' /proc/$(cat pid)/status";

fn lock(agent: &Agent, owner: &str) -> Request {
    Request::Lock { path: agent.path("run/lock"), owner: owner.into() }
}

#[test]
fn a_command_gets_its_input_and_a_fixed_environment() {
    let mut agent = Agent::start();
    let script = agent.script("cat; echo \"$GIVEN ${LEAK:-} $(umask)\" >&2; exit 3");
    let input = vec![b'x'; 1 << 20];
    let output =
        agent.run(Command { stdin: input.clone(), env: vec![("GIVEN".into(), "$a".into())], ..script });
    assert!(output.stdout == input);
    assert_eq!((output.code, &output.stderr[..]), (Some(3), &b"$a  0022\n"[..]));

    for (argv, kind) in [(vec!["no-such-program".into()], ErrorKind::NotFound), (vec![], ErrorKind::Other)] {
        assert_eq!(agent.call(Request::Run(Command { argv, ..Command::default() })).unwrap_err().kind, kind);
    }
}

#[test]
fn requests_in_order_end_at_the_first_that_fails_and_with_their_stream() {
    let mut agent = Agent::start();
    let in_order = |agent: &Agent, scripts: &[&str]| {
        let run = |script: &&str| Request::Run(Command { interruptible: false, ..agent.script(script) });
        Request::InOrder(scripts.iter().map(run).collect())
    };
    let request = in_order(&agent, &["echo a >log", "echo b >>log; exit 3", "echo c >>log"]);
    let Ok(Response::Each(answers)) = agent.call(request) else { panic!("no answers") };
    assert!(matches!(&answers[..], [Ok(_), Ok(Response::Output(output))] if output.code == Some(3)));
    assert_eq!(agent.sh("cat log"), "a b");

    let first = "echo $$ >pid; until [ -e go ]; do sleep 0.05; done; touch whole";
    let id = agent.open(in_order(&agent, &[first, "touch second"]));
    agent.until("[ -s pid ]");
    agent.post(Frame::Close(id));
    agent.sh("touch go");
    agent.until(GONE);
    assert_eq!(agent.sh("sleep 0.2; echo *"), "go log pid whole");
}

#[test]
fn only_the_end_of_endless_output_is_kept() {
    let mut agent = Agent::start();
    let output = agent.run(agent.script("head -c 20M /dev/zero; printf end"));
    assert!(output.stdout.len() == MAX_OUTPUT && output.stdout.ends_with(b"\0end"));
}

#[test]
fn a_timeout_or_a_cancellation_kills_the_whole_group() {
    let mut agent = Agent::start();
    let output =
        agent.run(Command { timeout_seconds: 1, interruptible: false, ..agent.script("sleep 1000") });
    assert!(output.timed_out && output.code.is_none());

    let id = agent.open(Request::Feed(agent.script("sleep 1000 & echo $! >pid; cat; touch whole")));
    agent.until("[ -s pid ]");
    agent.post(Frame::Close(id));
    agent.until(GONE);
    assert_eq!(agent.sh("ls"), "pid", "cut input passed for whole");
}

#[test]
fn a_daemon_holds_neither_the_answer_nor_the_lock() {
    let mut agent = Agent::start();
    agent.call(lock(&agent, "first")).unwrap();
    assert_eq!(agent.sh("setsid sleep 100 & echo $! >pid; echo started"), "started");
    agent.child.kill().unwrap();
    agent.child.wait().unwrap();
    let mut next = agent.beside();
    let taken = next.call(lock(&next, "second"));
    next.sh("kill $(cat pid)");
    assert_eq!(taken, Ok(Response::Done));
}

#[test]
fn a_living_run_is_named_and_an_ended_one_is_waited_for() {
    let mut first = Agent::start();
    let mut second = first.beside();
    first.call(lock(&first, "ada, since noon")).unwrap();
    first.call(lock(&first, "ada, since noon")).unwrap();
    let refused = second.call(lock(&second, "bob")).unwrap_err();
    assert_eq!(refused.kind, ErrorKind::Locked { owner: "ada, since noon".into() });

    let work = first.script("touch began; until [ -e go ]; do sleep 0.02; done; sleep 1.5; touch finished");
    first.open(Request::Run(Command { interruptible: false, ..work }));
    first.open(Request::Run(first.script("echo $$ >pid; exec sleep 1000")));
    second.until("[ -e began -a -s pid ]");
    first.hang_up();
    second.until(GONE);
    let id = second.open(lock(&second, "bob"));
    second.sh("touch go");
    assert_eq!(second.answer(id), Ok(Response::Done));
    assert_eq!(second.sh("ls finished; cat run/lock"), "finished bob");
    assert!(first.child.wait().unwrap().success());
}

#[test]
fn silence_and_nonsense_end_the_agent() {
    let serve = |input: &[u8], silence| {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        ours.write_all(input).unwrap();
        kubeplant_agent::serve(theirs, std::io::sink(), silence).unwrap_err().kind()
    };
    assert_eq!(
        serve(&Frame::Heartbeat.encode().unwrap(), Duration::from_millis(50)),
        std::io::ErrorKind::TimedOut
    );
    assert_eq!(serve(b"password\n", Duration::from_secs(60)), std::io::ErrorKind::InvalidData);

    let mut agent = Agent::start();
    let id = agent.open(Request::Run(agent.script("sleep 1000")));
    agent.post(Frame::Data(id, vec![0; WINDOW + 1]));
    assert!(!agent.child.wait().unwrap().success());
}
