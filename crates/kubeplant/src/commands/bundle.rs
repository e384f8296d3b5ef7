//! `bundle`: gathers all that an inventory downloads into one file. It touches no host.

use std::path::Path;
use std::sync::Arc;

use kubeplant_core::Finding;
use kubeplant_engine::artifacts::bundle::Contents;
use kubeplant_engine::directory_of;
use kubeplant_engine::sources::gather;
use serde_json::json;

use crate::cli::Common;
use crate::output::{Output, count};
use crate::project::{Needs, Project, Seen};
use crate::{Exit, Outcome};

pub async fn bundle(file: &Path, architectures: &[String], common: &Common, output: &Output) -> Outcome {
    let unwritable = |why: String| {
        let finding = Finding::error("bundle.unwritable", format!("{} cannot be written", file.display()));
        finding.with("saw", why).fix("name another file")
    };
    if file.symlink_metadata().is_ok() {
        return Err(output.reject(unwritable("it is there already".into())));
    }
    let draft = tempfile::Builder::new().prefix(".kubeplant-bundle-").tempfile_in(directory_of(file));
    let draft = draft.map_err(|error| output.reject(unwritable(error.to_string())))?;

    let mut contents = Contents::default();
    for architecture in architectures {
        let mut args = common.clone();
        args.extra_vars.push(format!("host_architecture={architecture}"));
        let project = Project { bundle: Some(Arc::default()), ..Project::load(&args, output)? };
        let spec = project.spec(Seen::Nothing, Needs::Offline)?;
        output.busy(&format!("fetching for {architecture}"));
        let findings = gather(&spec, architecture, &mut contents).await;
        project.judge(findings.into_iter().collect(), Exit::Refused)?;
    }
    output.busy("writing the bundle");
    let written =
        contents.write(draft.as_file()).and_then(|()| Ok(draft.persist_noclobber(file)?.metadata()?.len()));
    let (bytes, (files, images)) =
        (written.map_err(|error| output.stop(unwritable(error.to_string())))?, contents.counts());
    output.document(
        "",
        || json!({"type": "bundle", "file": file, "bytes": bytes, "files": files, "images": images}),
    );
    output.conclude(format!(
        "Wrote {} ({} MB): {} and {}.",
        file.display(),
        bytes.div_ceil(1 << 20),
        count(files, "file"),
        count(images, "image")
    ));
    Ok(())
}
