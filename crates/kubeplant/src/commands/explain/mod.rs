//! `explain`: what a name means. The schema and the reference page come from the same catalogue.

mod finding;
mod reference;
mod schema;
mod variable;

use kubeplant_core::Finding;
use serde_json::{Value, json};

use crate::Outcome;
use crate::cli::Topic;
use crate::output::Output;

/// How many names are offered in place of an unknown one.
const SUGGESTIONS: usize = 8;

/// A kind of thing that has a name.
struct Subject {
    kind: &'static str,
    /// What there is to say, as labels with their text. `None` when the name is none of this kind.
    describe: fn(&str) -> Option<Rows>,
    /// The names that the user may have meant, the likeliest first.
    suggest: fn(&str) -> Vec<&'static str>,
}

type Rows = Vec<(&'static str, String)>;

const SUBJECTS: &[Subject] = &[
    Subject { kind: "variable", describe: variable::describe, suggest: variable::suggest },
    Subject { kind: "finding", describe: finding::describe, suggest: finding::suggest },
];

pub fn explain(topic: &Topic, output: &Output) -> Outcome {
    match &topic.name {
        Some(name) => return describe(name, output),
        None if topic.schema => {
            let schema = schema::schema();
            output.document(&schema::text(&schema), || json!({"type": "schema", "schema": schema}));
        }
        None => {
            let page = if topic.troubleshooting { finding::page() } else { reference::page() };
            output.document(&page, || json!({"type": "reference", "content": page}));
        }
    }
    Ok(())
}

fn describe(name: &str, output: &Output) -> Outcome {
    let found = SUBJECTS.iter().find_map(|subject| Some((subject.kind, (subject.describe)(name)?)));
    let (kind, rows) = found.ok_or_else(|| output.reject(unknown(name)))?;
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let lines: String = rows.iter().map(|(label, text)| format!("  {label:width$}  {text}\n")).collect();
    output.document(&format!("{name}\n{lines}"), || {
        let head = [("type", "explanation"), ("kind", kind), ("name", name)];
        head.into_iter().chain(rows.iter().map(|(label, text)| (*label, text.as_str()))).collect::<Value>()
    });
    Ok(())
}

fn unknown(name: &str) -> Finding {
    let meant: Vec<&str> =
        SUBJECTS.iter().flat_map(|subject| (subject.suggest)(name)).take(SUGGESTIONS).collect();
    let fix = match meant.is_empty() {
        true => {
            "`kubeplant explain --reference` lists the settings; a variable of your own needs no entry there"
                .to_owned()
        }
        false => format!("did you mean {}?", meant.join(", ")),
    };
    Finding::error("usage.unknown-name", format!("nothing is known by the name {name}")).fix(fix)
}
