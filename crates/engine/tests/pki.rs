//! Our keys and certificates as OpenSSL sees them, and OpenSSL's as we do.

use std::{fs, process::Command};

use kubeplant_core::settings::KeyKind;
use kubeplant_engine::pki::{self, Error, Leaf, Pair};
use secrecy::ExposeSecret;
use tempfile::TempDir;

const DAY: i64 = 86_400;

fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

fn leaf() -> Leaf {
    Leaf {
        common_name: "etcd-member-node1".into(),
        organization: None,
        names: ["localhost", "Node_1", "192.0.2.11", "2001:db8:0::1", "localhost"].map(Into::into).into(),
        server: true,
        client: true,
        valid_seconds: 36_500 * DAY,
        key: KeyKind::Rsa2048,
    }
}

struct OpenSsl(TempDir);

impl OpenSsl {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn attempt(&self, arguments: &str) -> Result<String, String> {
        let output =
            Command::new("openssl").args(arguments.split(' ')).current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    fn run(&self, arguments: &str) -> String {
        self.attempt(arguments).unwrap()
    }

    fn save(&self, name: &str, pair: &Pair) {
        fs::write(self.0.path().join(format!("{name}.crt")), &pair.cert).unwrap();
        fs::write(self.0.path().join(format!("{name}.key")), pair.key.expose_secret()).unwrap();
    }

    fn load(&self, name: &str) -> Pair {
        let read = |ending| fs::read_to_string(self.0.path().join(format!("{name}.{ending}"))).unwrap();
        Pair { cert: read("crt"), key: read("key").into() }
    }

    fn shows(&self, name: &str, lines: &[&str]) {
        let text = self.run(&format!("x509 -noout -text -nameopt RFC2253 -in {name}.crt"));
        for line in lines {
            assert!(text.lines().any(|shown| shown.trim() == *line), "no `{line}` in {text}");
        }
    }
}

#[test]
fn certificates_hold_what_kubeadms_do() {
    let (openssl, now) = (OpenSsl::new(), now());
    let authority = pki::authority("kubernetes", KeyKind::Rsa2048, now, 3650 * DAY).unwrap();
    let member = pki::issue(&authority, &leaf(), now).unwrap();
    openssl.save("ca", &authority);
    openssl.save("member", &member);

    let usage = "Digital Signature, Key Encipherment";
    openssl.shows("ca", &["CA:TRUE", "DNS:kubernetes", &format!("{usage}, Certificate Sign")]);
    openssl.shows("ca", &["Subject: CN=kubernetes", "Public-Key: (2048 bit)"]);
    openssl.shows("member", &["CA:FALSE", usage, "Public-Key: (2048 bit)"]);
    for checks in ["sslserver -verify_ip 2001:db8::1", "sslserver -verify_hostname localhost", "sslclient"] {
        openssl.run(&format!("verify -x509_strict -CAfile ca.crt -purpose {checks} member.crt"));
    }
    assert_eq!(openssl.run("x509 -noout -pubkey -in member.crt"), openssl.run("pkey -pubout -in member.key"));

    let summary = pki::summarize(member.cert.as_bytes()).unwrap();
    assert_eq!(summary.common_name, "etcd-member-node1");
    assert_eq!(summary.names, ["localhost", "Node_1", "192.0.2.11", "2001:db8::1"]);
    assert_eq!((summary.not_before, summary.not_after), (now - 3600, now + 36_500 * DAY));
    let fingerprint = openssl.run("x509 -noout -fingerprint -sha256 -in member.crt");
    assert_eq!(
        fingerprint.replace(':', "").to_lowercase(),
        format!("sha256 fingerprint={}\n", summary.fingerprint)
    );
}

#[test]
fn a_client_certificate_carries_its_group_and_cannot_serve() {
    let openssl = OpenSsl::new();
    let authority = pki::authority("kubernetes", KeyKind::Rsa2048, now(), DAY).unwrap();
    let organization = Some("system:masters".into());
    let admin =
        Leaf { common_name: "admin".into(), organization, server: false, key: KeyKind::Ecdsa, ..leaf() };
    openssl.save("ca", &authority);
    openssl.save("admin", &pki::issue(&authority, &Leaf { names: vec![], ..admin }, now()).unwrap());
    openssl.shows("admin", &["Subject: CN=admin,O=system:masters", "NIST CURVE: P-256"]);
    openssl.run("verify -x509_strict -CAfile ca.crt -purpose sslclient admin.crt");
    openssl.attempt("verify -CAfile ca.crt -purpose sslserver admin.crt").unwrap_err();
}

#[test]
fn issues_from_authorities_that_others_made() {
    for (key, subject) in [
        ("genrsa -traditional -out ca.key 2048", "/CN=etcd-ca"),
        ("genrsa -out ca.key 3072", "/DC=com/DC=example/OU=a/OU=b/CN=Issuing"),
        ("ecparam -genkey -name prime256v1 -out ca.key", "/CN=a+O=b"),
        ("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -out ca.key", "/CN=etcd-ca"),
    ] {
        let openssl = OpenSsl::new();
        openssl.run(key);
        openssl.run(&format!("req -x509 -new -key ca.key -days 2 -out ca.crt -subj {subject}"));
        let authority = openssl.load("ca");
        let member = pki::issue(&authority, &Leaf { key: KeyKind::Ecdsa, ..leaf() }, now()).unwrap();
        openssl.save("member", &member);
        openssl.run("verify -CAfile ca.crt member.crt");
        assert!(pki::signed_by(member.cert.as_bytes(), authority.cert.as_bytes()), "{key}");
        assert_eq!(pki::public_key(&authority.key).unwrap(), openssl.run("pkey -pubout -in ca.key"));
    }
}

#[test]
fn tells_authorities_of_one_name_apart() {
    let [ours, theirs] = [(); 2].map(|()| pki::authority("etcd-ca", KeyKind::Rsa2048, now(), DAY).unwrap());
    let bundle = Pair { cert: format!("{}{}", theirs.cert, ours.cert), key: ours.key.clone() };
    let member = pki::issue(&bundle, &leaf(), now()).unwrap();
    let signed_by = |authority: &str| pki::signed_by(member.cert.as_bytes(), authority.as_bytes());
    assert!(signed_by(&ours.cert) && signed_by(&bundle.cert));
    assert!(!signed_by(&theirs.cert) && !signed_by(""));
    let mixed = Pair { cert: theirs.cert, key: ours.key };
    assert_eq!(pki::issue(&mixed, &leaf(), now()).unwrap_err(), Error::KeyMismatch);
    assert!(matches!(pki::issue(&member, &leaf(), now()), Err(Error::NotAnAuthority(_))));
}

#[test]
fn refuses_bad_input_without_quoting_keys() {
    let authority = pki::authority("ca", KeyKind::Rsa2048, now(), DAY).unwrap();
    let refusal = |leaf| pki::issue(&authority, &leaf, now()).unwrap_err();
    assert_eq!(refusal(Leaf { names: vec!["a b".into()], ..leaf() }), Error::Name("a b".into()));
    assert!(matches!(refusal(Leaf { valid_seconds: i64::MAX, ..leaf() }), Error::Validity { .. }));
    assert!(matches!(refusal(Leaf { valid_seconds: 0, ..leaf() }), Error::Validity { .. }));
    assert!(matches!(refusal(Leaf { server: false, client: false, ..leaf() }), Error::Generate(_)));

    let (key, secret) =
        (authority.key.expose_secret(), authority.key.expose_secret().lines().nth(3).unwrap());
    let one_line = key.replace('\n', " ");
    let errors = (
        pki::public_key(&one_line.clone().into()).unwrap_err(),
        pki::summarize(one_line.as_bytes()).unwrap_err(),
    );
    assert!(!format!("{errors:?} {authority:?}").contains(secret));
}

#[test]
fn makes_service_account_keys_and_bootstrap_tokens() {
    let (openssl, key) = (OpenSsl::new(), pki::service_account_key(KeyKind::Rsa2048).unwrap());
    openssl.save("sa", &Pair { cert: String::new(), key: key.clone() });
    assert_eq!(pki::public_key(&key).unwrap(), openssl.run("rsa -pubout -in sa.key"));

    let (id, secret) = pki::bootstrap_token();
    assert_eq!((id.len(), secret.expose_secret().len()), (6, 16));
    assert!((id + secret.expose_secret()).bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9')));
    assert_ne!(secret.expose_secret(), pki::bootstrap_token().1.expose_secret());
}
