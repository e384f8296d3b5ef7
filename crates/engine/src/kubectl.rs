//! The copy of kubectl on the operator's machine.

use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use kubeplant_core::spec::{Host, Spec};
use kubeplant_protocol::Request;

use crate::artifacts::Digest;
use crate::failure::{Failure, Result};
use crate::local::{Blocking, blocking};
use crate::remote::Remote;

const WRAPPER: &str =
    "#!/bin/sh\nhere=$(dirname \"$0\")\nexec \"$here/kubectl\" --kubeconfig=\"$here/admin.conf\" \"$@\"\n";

pub(crate) fn is_current(spec: &Spec) -> bool {
    let directory = Path::new(&spec.cluster.artifacts_dir);
    let held = || {
        let wanted = spec.control_planes().filter_map(|host| host.settings.kubectl_binary_checksum.as_ref());
        let wanted: Vec<Digest> = wanted.filter_map(|digest| digest.parse().ok()).collect();
        let file = std::fs::File::open(directory.join("kubectl")).ok()?;
        Some(wanted.contains(&Digest::of_reader(wanted.first()?.algorithm(), file).ok()?))
    };
    spec.cluster.kubectl_localhost
        && (!spec.cluster.kubeconfig_localhost || directory.join("kubectl.sh").exists())
        && held() == Some(true)
}

pub(crate) async fn copy(remote: &Remote, host: &Host, directory: String, wrapper: bool) -> Result {
    let stream = remote.connection.open(Request::Read { path: host.program("kubectl") }).await?;
    blocking(move || {
        write_program(&directory, "kubectl", Blocking(stream))?;
        if wrapper { write_program(&directory, "kubectl.sh", WRAPPER.as_bytes()) } else { Ok(()) }
    })
    .await
}

fn write_program(directory: &str, name: &str, mut content: impl Read) -> Result {
    let mut write = || -> std::io::Result<()> {
        std::fs::DirBuilder::new().recursive(true).mode(0o750).create(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        std::io::copy(&mut content, &mut file)?;
        file.flush()?;
        file.as_file().set_permissions(PermissionsExt::from_mode(0o755))?;
        file.persist(Path::new(directory).join(name)).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| Failure::new(format!("cannot write {directory}/{name} on this machine: {error}")))
}
