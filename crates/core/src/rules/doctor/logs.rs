//! Tells the cause of a failure from the lines that its program logged.

use crate::Finding;
use crate::rules::book;

/// Gives the finding the id and the fix of the cause that its evidence shows, if the book knows one.
/// Its message must name the unit or container.
pub fn name_cause(finding: Finding) -> Finding {
    let lines =
        || finding.evidence.iter().filter(|(label, _)| matches!(*label, "log" | "saw")).map(|(_, line)| line);
    let shows = |sign: &Vec<String>| lines().any(|line| sign.iter().all(|part| line.contains(part)));
    let fits = |page: &book::Page| {
        (page.of.is_empty() || page.of.iter().any(|name| finding.message.contains(name)))
            && page.signs.iter().any(shows)
    };
    match book::pages().find(|(_, page)| fits(page)) {
        Some((id, page)) if id != finding.id => {
            Finding { id, ..finding }.with("cause", &page.cause).fix(&page.fix)
        }
        _ => finding,
    }
}
