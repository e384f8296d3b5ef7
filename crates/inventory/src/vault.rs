//! Ansible Vault: finding the passwords, and opening formats 1.1 and 1.2.

use std::num::NonZeroU32;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use aws_lc_rs::cipher::{AES_256, DecryptingKey, DecryptionContext, UnboundCipherKey};
use aws_lc_rs::iv::FixedLength;
use aws_lc_rs::{hmac, pbkdf2};
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretSlice};

use crate::Options;
use crate::config::expand_path;
use crate::data::Val;
use crate::diagnostic::{Diagnostic, Origin, VAULT};
use crate::load::{is_executable, read_bytes, read_limited};

const HEADER: &str = "$ANSIBLE_VAULT";
const ROUNDS: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

pub fn is_encrypted(bytes: &[u8]) -> bool {
    bytes.starts_with(HEADER.as_bytes())
}

/// A `!vault` value. As in Ansible, it is opened only when something needs it.
pub struct Sealed {
    pub envelope: Box<str>,
    origin: Origin,
    opened: OnceLock<Result<Arc<str>, Diagnostic>>,
}

impl Sealed {
    pub fn value(envelope: &str, origin: &Origin) -> Val {
        Val::Sealed(Arc::new(Sealed {
            envelope: envelope.into(),
            origin: origin.clone(),
            opened: OnceLock::new(),
        }))
    }

    pub fn open(&self, keyring: &Keyring) -> Result<Arc<str>, Diagnostic> {
        let open = || {
            let what = format!("an encrypted value in {}", self.origin.file);
            let bytes = keyring.decrypt(&self.envelope, &what).map_err(|fault| fault.at(&self.origin))?;
            str::from_utf8(&bytes).map(Arc::from).map_err(|_| {
                Diagnostic::error(VAULT, format!("{what} is not UTF-8 text"), "encrypt it in base64")
                    .at(&self.origin)
            })
        };
        self.opened.get_or_init(open).clone()
    }
}

struct Password {
    id: String,
    /// Where it came from, for messages.
    source: String,
    bytes: SecretSlice<u8>,
}

#[derive(Default)]
pub struct Keyring {
    passwords: Vec<Password>,
    /// Try only the passwords whose id the data names.
    match_ids: bool,
}

impl Keyring {
    /// A source that fails is an error only when none works.
    pub fn gather(options: &Options, diagnostics: &mut Vec<Diagnostic>) -> Keyring {
        let config = &options.config;
        let default = config.vault_identity.as_deref().unwrap_or("default");
        let ids =
            config.vault_identity_list.iter().chain(&options.vault_ids).map(|id| match id.split_once('@') {
                Some((id, source)) => (Some(id).filter(|id| !id.is_empty()), source),
                None => (None, id.as_str()),
            });
        let files = options.vault_password_files.iter().chain(&config.vault_password_file);
        let asks = options.ask_vault_pass || config.ask_vault_pass;
        let sources = ids
            .chain(files.map(|file| (Some(default), file.as_str())))
            .chain(asks.then_some((None, "prompt")));

        let mut keyring = Keyring { passwords: Vec::new(), match_ids: config.vault_id_match };
        let mut faults = Vec::new();
        for (id, source) in sources {
            let prompted = matches!(source, "prompt" | "prompt_ask_vault_pass");
            let (bytes, source) =
                if prompted { (ask(id, options), "the prompt") } else { (keyring.read(id, source), source) };
            match bytes.and_then(|bytes| if bytes.is_empty() { Err("it is empty".into()) } else { Ok(bytes) }) {
                Ok(bytes) => keyring.passwords.push(Password {
                    id: id.unwrap_or(default).into(),
                    source: source.into(),
                    bytes: bytes.to_vec().into(),
                }),
                Err(why) => faults.push(Diagnostic::error(
                    VAULT,
                    format!("no vault password came from {source}: {why}"),
                    "name a file that holds the password, or a script that prints it, with --vault-password-file",
                )),
            }
        }
        let any = !keyring.passwords.is_empty();
        diagnostics.extend(faults.into_iter().map(|fault| if any { fault.warning() } else { fault }));
        keyring
    }

    fn read(&self, id: Option<&str>, source: &str) -> Result<Zeroizing<Vec<u8>>, String> {
        let path = std::path::absolute(expand_path(source)).map_err(|error| error.to_string())?;
        if is_executable(&path) {
            return run(id, &path);
        }
        let bytes = Zeroizing::new(read_bytes(&path).map_err(|error| error.to_string())?);
        let bytes = bytes.trim_ascii();
        if !is_encrypted(bytes) {
            return Ok(bytes.to_vec().into());
        }
        let plain = self.decrypt(&String::from_utf8_lossy(bytes), "it").map_err(|fault| fault.message)?;
        Ok(trim_line_ends(&plain))
    }

    /// `what` names the data in messages.
    pub fn decrypt(&self, envelope: &str, what: &str) -> Result<Zeroizing<Vec<u8>>, Diagnostic> {
        let Some(parts) = Envelope::parse(envelope) else {
            let message =
                format!("{what} is damaged: it is not a complete AES256 vault of format 1.1 or 1.2");
            return Err(Diagnostic::error(
                VAULT,
                message,
                "restore it, or encrypt it again with ansible-vault",
            ));
        };
        let named = |password: &&Password| password.id == parts.id.unwrap_or("default");
        let others = self.passwords.iter().filter(|password| !self.match_ids && !named(password));
        if let Some(plain) = self.passwords.iter().filter(named).chain(others).find_map(|p| parts.open(p)) {
            return Ok(plain);
        }
        let id = parts.id.map_or(String::new(), |id| format!(" (vault id `{id}`)"));
        let sources: Vec<&str> = self.passwords.iter().map(|password| password.source.as_str()).collect();
        let message = match sources[..] {
            [] => format!("cannot open {what}{id}: no vault password was given"),
            _ => format!(
                "cannot open {what}{id}: the vault password from {} does not fit",
                sources.join(" and from ")
            ),
        };
        Err(Diagnostic::error(
            VAULT,
            message,
            "give its password with --vault-password-file, --vault-id or --ask-vault-pass",
        ))
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.passwords.iter().filter_map(|password| str::from_utf8(password.bytes.expose_secret()).ok())
    }
}

/// A login's or sudo's password: from a file, from what a script prints, or for `-` from standard input.
pub fn read_password(source: &str) -> Result<String, String> {
    let bytes = match Path::new(source).file_name().is_some_and(|name| name == "-") {
        true => trim_line_ends(&read_limited(std::io::stdin()).map_err(|error| error.to_string())?),
        false => Keyring::default().read(None, source)?,
    };
    match str::from_utf8(&bytes) {
        Ok("") => Err("it is empty".into()),
        Ok(password) => Ok(password.to_owned()),
        Err(_) => Err("it is not UTF-8".into()),
    }
}

fn trim_line_ends(bytes: &[u8]) -> Zeroizing<Vec<u8>> {
    let kept = |byte: &u8| !b"\r\n".contains(byte);
    let end = bytes.iter().rposition(kept).map_or(0, |at| at + 1);
    bytes[bytes.iter().position(kept).unwrap_or(end)..end].to_vec().into()
}

fn ask(id: Option<&str>, options: &Options) -> Result<Zeroizing<Vec<u8>>, String> {
    let prompt = options.prompt.ok_or("there is no terminal to ask on")?;
    let question = id.map_or("Vault password: ".into(), |id| format!("Vault password ({id}): "));
    let answer = Zeroizing::new(prompt(&question).map_err(|error| error.to_string())?);
    Ok(answer.trim().as_bytes().to_vec().into())
}

/// The script keeps the terminal, as it may have to ask for a passphrase of its own.
fn run(id: Option<&str>, path: &Path) -> Result<Zeroizing<Vec<u8>>, String> {
    let mut command = Command::new(path);
    if let Some(id) =
        id.filter(|_| path.file_stem().is_some_and(|stem| stem.to_string_lossy().ends_with("-client")))
    {
        command.args(["--vault-id", id]);
    }
    let output = command.stdin(Stdio::inherit()).stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| {
        format!("it is executable but does not run ({error}); if it is no script, chmod -x it")
    })?;
    let printed = Zeroizing::new(output.stdout);
    if output.status.success() {
        Ok(trim_line_ends(&printed))
    } else {
        Err(format!("it ended with {}", output.status))
    }
}

struct Envelope<'a> {
    id: Option<&'a str>,
    salt: Vec<u8>,
    tag: Vec<u8>,
    data: Vec<u8>,
}

impl<'a> Envelope<'a> {
    fn parse(text: &'a str) -> Option<Envelope<'a>> {
        let (header, body) = text.trim().split_once('\n')?;
        let id = match header.split(';').map(str::trim).collect::<Vec<_>>()[..] {
            [HEADER, _, "AES256"] => None,
            [HEADER, _, "AES256", id, ..] => Some(id),
            _ => return None,
        };
        let body = hex::decode(body.split_whitespace().collect::<String>()).ok()?;
        let mut fields = body.splitn(3, |byte| *byte == b'\n').map(|field| hex::decode(field).ok());
        Some(Envelope { id, salt: fields.next()??, tag: fields.next()??, data: fields.next()?? })
    }

    fn open(&self, password: &Password) -> Option<Zeroizing<Vec<u8>>> {
        let mut keys = Zeroizing::new([0; 80]);
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            ROUNDS,
            &self.salt,
            password.bytes.expose_secret(),
            &mut *keys,
        );
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, &keys[32..64]), &self.data, &self.tag).ok()?;
        let key = DecryptingKey::ctr(UnboundCipherKey::new(&AES_256, &keys[..32]).ok()?).ok()?;
        let mut plain = Zeroizing::new(self.data.clone());
        key.decrypt(&mut plain, DecryptionContext::Iv128(FixedLength::try_from(&keys[64..]).ok()?)).ok()?;
        let length = plain.len().checked_sub(usize::from(*plain.last()?))?;
        plain.truncate(length);
        Some(plain)
    }
}
