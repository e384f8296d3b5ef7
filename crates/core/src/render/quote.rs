//! Keeps text as text in shell scripts, units and environment files. Settings hold no control characters.

fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.,:/=@+".contains(c))
}

fn double_quoted(text: &str, escaped: &str) -> String {
    let escape = |c: char| escaped.contains(c).then_some('\\').into_iter().chain([c]);
    if is_plain(text) {
        text.to_owned()
    } else {
        format!("\"{}\"", text.chars().flat_map(escape).collect::<String>())
    }
}

/// One word for `sh`, or a value in a systemd environment file: the two quote alike.
pub fn shell(text: &str) -> String {
    double_quoted(text, "\\\"`$")
}

/// A path in a unit file.
pub fn unit(path: &str) -> String {
    double_quoted(&path.replace('%', "%%"), "\\\"")
}

/// An argument of a unit's command, in which systemd also replaces variables.
pub fn argument(text: &str) -> String {
    unit(&text.replace('$', "$$"))
}

/// What each way of quoting makes of `text`, without the quotes around it.
pub fn spellings(text: &str) -> [String; 3] {
    let inside = |quoted: String| match quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inside) => inside.to_owned(),
        None => quoted,
    };
    [shell(text), unit(text), argument(text)].map(inside)
}

pub fn environment<'a>(variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let lines = variables.into_iter().map(|(name, value)| format!("{name}={}\n", shell(value)));
    [super::HEADER.to_owned()].into_iter().chain(lines).collect()
}

/// A variable's value in an environment file, when it needed no escapes.
pub fn environment_value<'a>(file: &'a str, name: &str) -> Option<&'a str> {
    file.lines()
        .rev()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
        .map(|value| value.trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_gets_back_what_was_quoted() {
        for text in ["plain", "", "two words", "$(reboot) `id` ${HOME}", "a\"b'c\\d", "#;&|<>*~", "é%"] {
            let output = std::process::Command::new("sh")
                .args(["-c", &format!("printf %s {}", shell(text))])
                .output()
                .unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), text);
        }
    }

    #[test]
    fn a_unit_gets_no_specifier() {
        assert_eq!(unit("/opt/100% mine/etcd"), "\"/opt/100%% mine/etcd\"");
    }
}
