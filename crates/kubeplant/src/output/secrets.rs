//! The last line of defence: whatever is known to be secret is masked in free text, wherever it came from.

use kubeplant_core::render::quote;

const MASK: &str = "********";
/// Shorter text would match all over, and masking it there would give it away.
const SHORTEST: usize = 4;

#[derive(Default)]
pub struct Secrets {
    /// Longest first, so that no part of one is left by masking another.
    known: Vec<String>,
}

impl Secrets {
    pub fn add(&mut self, secrets: impl IntoIterator<Item = String>) {
        for secret in secrets {
            // Files and logs show it line by line, and with the escapes of JSON, an environment file or a unit.
            let escaped = serde_json::Value::from(secret.as_str()).to_string();
            let json = &escaped[1..escaped.len() - 1];
            let quoted = quote::spellings(&secret);
            let forms = secret.lines().map(str::trim).chain([json]).chain(quoted.iter().map(String::as_str));
            self.known.extend(
                forms
                    .filter(|form| form.len() >= SHORTEST && !["true", "false"].contains(form))
                    .map(String::from),
            );
        }
        self.known.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        self.known.dedup();
    }

    /// Control characters go too: a host's log must not steer the operator's terminal.
    pub fn mask(&self, text: &str) -> String {
        let masked = self.known.iter().fold(text.to_owned(), |text, secret| {
            if text.contains(secret) { text.replace(secret, MASK) } else { text }
        });
        mask_tokens(&mask_logins(&masked))
            .replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
    }
}

/// Masks the user and password in each URL.
fn mask_logins(text: &str) -> String {
    let mask = |(index, part): (usize, &str)| {
        let authority =
            part.split(|c: char| c.is_whitespace() || "/\"".contains(c)).next().unwrap_or_default();
        authority
            .rfind('@')
            .filter(|_| index > 0)
            .map_or(part.to_owned(), |at| format!("{MASK}{}", &part[at..]))
    };
    text.split("://").enumerate().map(mask).collect::<Vec<_>>().join("://")
}

/// Masks what has the shape of a bootstrap token or a JSON web token. A host's log may quote either.
fn mask_tokens(text: &str) -> String {
    let in_word = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let is_token = |word: &str| {
        let plain = |part: &str, length: usize| {
            part.len() == length && part.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
        };
        let bootstrap = word.split_once('.').is_some_and(|(id, secret)| plain(id, 6) && plain(secret, 16));
        bootstrap || (word.starts_with("eyJ") && word.matches('.').count() >= 2)
    };
    let mask = |piece: &str| {
        let word = piece.trim_end_matches(|c: char| !in_word(c) || c == '.');
        if is_token(word) { format!("{MASK}{}", &piece[word.len()..]) } else { piece.to_owned() }
    };
    text.split_inclusive(|c: char| !in_word(c)).map(mask).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn masks_each_form_of_a_secret() {
        let mut secrets = super::Secrets::default();
        secrets.add([
            "hunter2".into(),
            "hunter22\"x".into(),
            "first line\nsecond line\n".into(),
            "ab".into(),
            "p$w%d`".into(),
        ]);
        assert_eq!(secrets.mask(r"p\$w%d\` p$w%%d` p$$w%%d`"), "******** ******** ********");
        assert_eq!(
            secrets.mask(r#"a hunter2, "hunter22\"x", +second line, ab"#),
            r#"a ********, "********", +********, ab"#
        );
        assert_eq!(secrets.mask("a@b https://u:p@w@host/x@y"), "a@b https://********@host/x@y");
        assert_eq!(
            secrets.mask("token=abcdef.0123456789abcdef, Bearer eyJa.b-c.d é"),
            "token=********, Bearer ******** é"
        );
        assert_eq!(secrets.mask("It is abcdef.0123456789abcdef. So"), "It is ********. So");
        assert_eq!(secrets.mask("\x1b[2J"), "\u{fffd}[2J");
    }
}
