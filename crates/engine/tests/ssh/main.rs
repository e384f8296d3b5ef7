//! The transport against real sshd and sudo. Like kubeplant, this program is its own `SSH_ASKPASS`.

mod logins;
mod refusals;
mod requests;
mod site;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

macro_rules! trials {
    ($($test:path: $hosts:literal,)*) => {
        vec![$(Trial::test(stringify!($test), || Ok(site::Site::run($hosts, $test)))),*]
    };
}

fn main() -> ExitCode {
    if let Some(code) = kubeplant_engine::ssh::askpass().or_else(requests::operator) {
        return code;
    }
    let trials = trials![
        logins::keys_agents_and_aliases: 1,
        logins::passwords_and_sudo: 1,
        logins::odd_and_noisy_shells: 1,
        logins::bastions: 2,
        logins::this_machine: 1,
        logins::the_cached_agent: 1,
        refusals::unreachable_and_denied: 1,
        refusals::host_keys: 1,
        refusals::sudo: 1,
        refusals::bastions: 2,
        refusals::unusable_agents: 1,
        refusals::names_stay_text: 1,
        requests::streams: 1,
        requests::facts_from_systemd: 1,
        requests::a_killed_operator: 1,
        requests::the_root_directory_is_safe: 1,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
