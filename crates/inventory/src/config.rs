//! The settings of ansible.cfg and the `ANSIBLE_*` variables that choose inventory, user, key and vault.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use crate::diagnostic::{Diagnostic, MALFORMED, Origin};
use crate::load::{read_bytes, unreadable};
use crate::parse::{kv::unquote, text::decode};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// The file that was read.
    pub file: Option<PathBuf>,
    pub inventory: Vec<String>,
    pub remote_user: Option<String>,
    pub remote_port: Option<u16>,
    pub private_key_file: Option<String>,
    pub vault_password_file: Option<String>,
    pub vault_identity_list: Vec<String>,
    pub vault_identity: Option<String>,
    pub vault_id_match: bool,
    pub ask_vault_pass: bool,
    pub ask_pass: bool,
    pub become_ask_pass: bool,
    pub become_user: Option<String>,
    pub become_method: Option<String>,
    pub become_password_file: Option<String>,
    pub connection_password_file: Option<String>,
    pub host_key_checking: Option<bool>,
    pub ssh_executable: Option<String>,
    pub ssh_common_args: Option<String>,
    pub ssh_extra_args: Option<String>,
    pub ssh_args: Option<String>,
    pub timeout: Option<u32>,
    pub forks: Option<u32>,
    /// `hash_behaviour = merge`: mappings of the same name are merged instead of replaced.
    pub merge_hashes: bool,
    pub jinja2_native: bool,
    /// `force_valid_group_names` is `always` or `silently`: `kube-node` becomes `kube_node`.
    pub rename_groups: bool,
    /// Replaces Ansible's list of the endings that are skipped in an inventory directory.
    pub ignore_extensions: Option<Vec<String>>,
    pub ignore_patterns: Vec<String>,
    /// `--tags` and `--skip-tags` add to these.
    pub run_tags: Vec<String>,
    pub skip_tags: Vec<String>,
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Config {
    /// Reads the first of `$ANSIBLE_CONFIG`, `./ansible.cfg`, `~/.ansible.cfg` and
    /// `/etc/ansible/ansible.cfg`, and lets the environment override it.
    pub fn discover() -> Result<Config, Diagnostic> {
        Config::discover_in(Path::new(""), &|name| std::env::var(name).ok())
    }

    /// As [`Config::discover`], for the given working directory and environment.
    pub fn discover_in(directory: &Path, env: &dyn Fn(&str) -> Option<String>) -> Result<Config, Diagnostic> {
        let named = env("ANSIBLE_CONFIG").map(|path| directory.join(expand(&path, env)));
        let named = named.map(|path| if path.is_dir() { path.join("ansible.cfg") } else { path });
        // Anyone could have put a file in a world-writable directory.
        let private = directory.join(".").metadata().is_ok_and(|meta| meta.permissions().mode() & 0o002 == 0);
        let local = private.then(|| directory.join("ansible.cfg"));
        let others = [expand("~/.ansible.cfg", env), "/etc/ansible/ansible.cfg".into()].map(PathBuf::from);
        let file = named.into_iter().chain(local).chain(others).find(|path| path.is_file());
        let values = file.as_deref().map(read).transpose()?.unwrap_or_default();
        Settings { values, file, env }.config()
    }
}

type Values = HashMap<String, (String, Origin)>;

/// Reads the file as Python's `configparser` does, into `section.key`.
fn read(path: &Path) -> Result<Values, Diagnostic> {
    let file: Arc<str> = path.to_string_lossy().into();
    let text = decode(read_bytes(path).map_err(|error| unreadable(&file, &error))?, &file)?;
    let (mut values, mut section, mut last) = (Values::new(), None, None::<(String, usize)>);
    for (number, line) in text.lines().enumerate() {
        let origin = Origin::at(&file, number + 1, 1);
        let comment = line.match_indices(';').find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
        let content = line[..comment.map_or(line.len(), |(at, _)| at)].trim();
        let indent = line.len() - line.trim_start().len();
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        if let Some((value, _)) =
            last.as_ref().filter(|(_, at)| indent > *at).and_then(|(key, _)| values.get_mut(key))
        {
            value.extend(["\n", content]);
        } else if let Some((name, _)) = content.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            (section, last) = (Some(name), None);
        } else if let (Some(section), Some((key, value))) = (section, content.split_once(['=', ':'])) {
            let key = format!("{section}.{}", key.trim().to_lowercase());
            values.insert(key.clone(), (value.trim().into(), origin));
            last = Some((key, indent));
        } else {
            let fix = "write `key = value` lines under a header such as [defaults]";
            return Err(Diagnostic::malformed(&origin, format!("{file} has a line that is no setting"), fix));
        }
    }
    Ok(values)
}

struct Settings<'a> {
    values: Values,
    file: Option<PathBuf>,
    env: Environment<'a>,
}

impl Settings<'_> {
    /// `names` lists variables, without `ANSIBLE_`, and then keys of the file, strongest first.
    fn find(&self, names: &str) -> Option<(String, String, Option<&Origin>)> {
        names.split(' ').find_map(|name| match name.split_once('.') {
            Some((_, key)) => {
                self.values.get(name).map(|(value, at)| (unquote(value).into(), key.into(), Some(at)))
            }
            None => Some(format!("ANSIBLE_{name}")).and_then(|name| Some(((self.env)(&name)?, name, None))),
        })
    }

    fn text(&self, names: &str) -> Option<String> {
        self.find(names).map(|(value, ..)| value).filter(|value| !value.is_empty())
    }

    fn list(&self, names: &str) -> Option<Vec<String>> {
        let text = self.find(names)?.0;
        Some(
            text.split(',')
                .map(|item| unquote(item.trim()).to_string())
                .filter(|item| !item.is_empty())
                .collect(),
        )
    }

    /// A relative path in the file starts at the file's directory.
    fn resolve(&self, names: &str, path: &str) -> String {
        let in_file = self.find(names).is_some_and(|(.., origin)| origin.is_some());
        let base = self.file.as_deref().filter(|_| in_file).and_then(Path::parent).unwrap_or(Path::new(""));
        base.join(expand(&path.replace("{{CWD}}", "."), self.env)).to_string_lossy().into_owned()
    }

    fn path(&self, names: &str) -> Option<String> {
        self.text(names).map(|path| self.resolve(names, &path))
    }

    fn switch(&self, names: &str) -> Option<bool> {
        self.text(names)
            .map(|text| ["y", "yes", "on", "1", "true", "t"].contains(&text.to_lowercase().trim()))
    }

    fn number<T: FromStr>(&self, names: &str) -> Result<Option<T>, Diagnostic> {
        let Some((value, name, origin)) = self.find(names).filter(|(value, ..)| !value.is_empty()) else {
            return Ok(None);
        };
        value.trim().parse().map(Some).map_err(|_| Diagnostic {
            origin: origin.cloned(),
            ..Diagnostic::error(
                MALFORMED,
                format!("{name} is `{value}`, which is no number in range"),
                "correct it",
            )
        })
    }

    fn config(&self) -> Result<Config, Diagnostic> {
        const INVENTORY: &str = "INVENTORY defaults.inventory";
        let group_names = self.text("TRANSFORM_INVALID_GROUP_CHARS defaults.force_valid_group_names");
        Ok(Config {
            file: self.file.clone(),
            inventory: self.list(INVENTORY).iter().flatten().map(|path| self.resolve(INVENTORY, path)).collect(),
            run_tags: self.list("RUN_TAGS tags.run").unwrap_or_default(),
            skip_tags: self.list("SKIP_TAGS tags.skip").unwrap_or_default(),
            remote_user: self.text("REMOTE_USER defaults.remote_user"),
            remote_port: self.number("REMOTE_PORT defaults.remote_port")?,
            private_key_file: self.path("PRIVATE_KEY_FILE defaults.private_key_file"),
            vault_password_file: self.path("VAULT_PASSWORD_FILE defaults.vault_password_file"),
            vault_identity_list: self.list("VAULT_IDENTITY_LIST defaults.vault_identity_list").unwrap_or_default(),
            vault_identity: self.text("VAULT_IDENTITY defaults.vault_identity"),
            vault_id_match: self.text("VAULT_ID_MATCH defaults.vault_id_match").is_some(),
            ask_vault_pass: self.switch("ASK_VAULT_PASS defaults.ask_vault_pass") == Some(true),
            ask_pass: self.switch("ASK_PASS defaults.ask_pass") == Some(true),
            become_ask_pass: self.switch("BECOME_ASK_PASS privilege_escalation.become_ask_pass") == Some(true),
            become_user: self.text("BECOME_USER privilege_escalation.become_user"),
            become_method: self.text("BECOME_METHOD privilege_escalation.become_method"),
            become_password_file: self.path("BECOME_PASSWORD_FILE defaults.become_password_file"),
            connection_password_file: self.path("CONNECTION_PASSWORD_FILE defaults.connection_password_file"),
            host_key_checking: self.switch(
                "SSH_HOST_KEY_CHECKING HOST_KEY_CHECKING ssh_connection.host_key_checking defaults.host_key_checking",
            ),
            ssh_executable: self.text("SSH_EXECUTABLE ssh_connection.ssh_executable"),
            ssh_common_args: self.text("SSH_COMMON_ARGS ssh_connection.ssh_common_args"),
            ssh_extra_args: self.text("SSH_EXTRA_ARGS ssh_connection.ssh_extra_args"),
            ssh_args: self.text("SSH_ARGS ssh_connection.ssh_args"),
            timeout: self.number("SSH_TIMEOUT TIMEOUT ssh_connection.timeout defaults.timeout")?,
            forks: self.number("FORKS defaults.forks")?,
            merge_hashes: self.text("HASH_BEHAVIOUR defaults.hash_behaviour").as_deref() == Some("merge"),
            jinja2_native: self.switch("JINJA2_NATIVE defaults.jinja2_native") == Some(true),
            rename_groups: matches!(group_names.as_deref(), Some("always" | "silently")),
            ignore_extensions: self
                .list("INVENTORY_IGNORE inventory.ignore_extensions defaults.inventory_ignore_extensions"),
            ignore_patterns: self
                .list("INVENTORY_IGNORE_REGEX inventory.ignore_patterns defaults.inventory_ignore_patterns")
                .unwrap_or_default(),
        })
    }
}

/// Expands `~`, `$NAME` and `${NAME}`.
pub(crate) fn expand_path(path: &str) -> String {
    expand(path, &|name| std::env::var(name).ok())
}

fn expand(path: &str, env: Environment) -> String {
    expand_home(&expand_variables(path, env), env)
}

pub(crate) fn expand_home(path: &str, env: Environment) -> String {
    match (path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')), env("HOME")) {
        (Some(rest), Some(home)) => format!("{}{rest}", home.trim_end_matches('/')),
        _ => path.into(),
    }
}

/// A variable that is not set stays as it is written.
pub(crate) fn expand_variables(text: &str, env: Environment) -> String {
    let mut parts = text.split('$');
    let mut out = parts.next().unwrap_or("").to_string();
    for part in parts {
        let bare =
            part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()));
        let (name, rest) = part.strip_prefix('{').and_then(|part| part.split_once('}')).unwrap_or(bare);
        match Some(name).filter(|name| !name.is_empty()).and_then(env) {
            Some(value) => out.extend([&value, rest]),
            None => out.extend(["$", part]),
        }
    }
    out
}
