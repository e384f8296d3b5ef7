//! A finding's id, and docs/troubleshooting.md, both from the rule book.

use kubeplant_core::rules::book::{self, Blocks, Page};

use super::Rows;

const INTRODUCTION: &str = "# Troubleshooting

Generated from the rules by `scripts/generate`. `kubeplant explain ID` prints one entry, and [Checks and diagnosis](diagnosis.md) says how the findings come about. Causes come before their symptoms.
";

fn rows(page: &Page) -> Rows {
    let blocks = match page.blocks {
        Blocks::Run => None,
        Blocks::Host => Some("on a running cluster, only the work on its hosts"),
        Blocks::New => Some("on a running cluster, only the installation of new hosts"),
    };
    let signs = page.signs.iter().map(|sign| format!("\"{}\"", sign.join(" ... "))).collect::<Vec<_>>();
    let rows = [
        ("cause", page.cause.clone()),
        ("fix", page.fix.clone()),
        ("prevented", page.prevented.clone().unwrap_or_default()),
        (
            "repair",
            if page.repair.is_empty() {
                String::new()
            } else {
                "doctor says when apply would repair it".into()
            },
        ),
        ("blocks", blocks.unwrap_or_default().into()),
        ("symptoms", page.explains.join(", ")),
        ("signs", signs.join(", ")),
    ];
    rows.into_iter().filter(|(_, text)| !text.is_empty()).collect()
}

pub fn describe(id: &str) -> Option<Rows> {
    book::page(id).map(|(_, page)| rows(page))
}

pub fn suggest(name: &str) -> Vec<&'static str> {
    let words: Vec<&str> = name.split(['.', '-']).filter(|word| word.len() > 1).collect();
    let shared = |id: &str| id.split(['.', '-']).filter(|word| words.contains(word)).count();
    let mut ids: Vec<&str> = book::pages().map(|(id, _)| id).filter(|id| shared(id) > 0).collect();
    ids.sort_by_key(|id| std::cmp::Reverse(shared(id)));
    ids
}

pub fn page() -> String {
    let mut text = INTRODUCTION.to_owned();
    for (id, page) in book::pages() {
        let line = |(label, text): (&str, String)| format!("- **{label}**: {}\n", text.replace('*', "\\*"));
        text += &format!("\n## {id}\n\n{}", rows(page).into_iter().map(line).collect::<String>());
    }
    text
}
