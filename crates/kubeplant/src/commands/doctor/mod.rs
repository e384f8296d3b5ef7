//! `doctor`: the causes of what is wrong, from the hosts or from a report.

mod report;

use std::path::Path;

use kubeplant_core::{Finding, rules};
use kubeplant_engine::{examine, vitals};

use self::report::Report;
use crate::output::{Output, count};
use crate::project::{Needs, Project};
use crate::session::with_hosts;
use crate::{Exit, Outcome};

pub async fn doctor(project: &Project<'_>, report: Option<&Path>) -> Outcome {
    let (output, limit) = (project.output, &project.limit);
    with_hosts(project, Needs::Layout, None, async |session| {
        let view = session.look().await?;
        let (spec, unreached) = (&view.spec, view.findings.into_iter().collect::<Vec<_>>());
        output.busy("examining the cluster");
        let (mut world, (hosts, cluster)) = tokio::join!(
            examine(&session.fleet, spec, &view.world),
            vitals(&session.fleet, spec, &view.world)
        );
        output.idle();
        for (name, own) in hosts {
            world.hosts.entry(name).and_modify(|state| state.vitals = own);
        }
        world.vitals = cluster;
        world.vitals.drift = rules::drift(spec, &world, limit, &unreached);
        let findings: Vec<Finding> = rules::diagnose(spec, &world, limit, &unreached).into_iter().collect();
        let examined = world.hosts.len();
        let written =
            report.map(|path| Report::new(project, spec, world, &unreached, &findings).write(path, output));
        let told = tell(findings, examined, &project.args.ignore, output);
        written.transpose().map_err(|finding| output.reject(*finding)).and(told)
    })
    .await
}

pub fn replay(path: &Path, ignored: &[String], output: &Output) -> Outcome {
    let case = Report::read(path).and_then(Report::into_case).map_err(|why| {
        let finding = Finding::error("usage.report", format!("{} cannot be used: {why}", path.display()));
        output.reject(finding.fix("make the file with `kubeplant doctor --report FILE`, and read it with that version or a later one"))
    })?;
    let findings = rules::diagnose(&case.spec, &case.world, &case.limit, &case.unreached);
    tell(findings.into_iter().collect(), case.world.hosts.len(), ignored, output)
}

fn tell(findings: Vec<Finding>, examined: usize, ignored: &[String], output: &Output) -> Outcome {
    let findings: Vec<Finding> = findings.into_iter().map(|finding| rules::waive(finding, ignored)).collect();
    let faults = findings.iter().filter(|finding| finding.is_error()).count();
    findings.into_iter().for_each(|finding| output.finding(finding));
    let found = if faults == 0 { "no fault".to_owned() } else { count(faults, "fault") };
    output.conclude(format!("Examined {} and found {found}.", count(examined, "host")));
    if faults == 0 { Ok(()) } else { Err(Exit::Found) }
}
