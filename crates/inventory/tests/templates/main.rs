//! Templates against recorded results of ansible-core 2.18.

#[path = "../common/mod.rs"]
mod common;

#[test]
fn templates_give_what_ansible_gives() {
    let cases = common::template_cases();
    let site = common::template_site(cases.iter().map(|(template, _)| template));
    let results = common::template_results(&site, cases.len());
    let wrong = cases.iter().zip(results).filter(|((_, expected), result)| expected != result);
    let wrong: Vec<_> =
        wrong.map(|((template, expected), result)| format!("{template}\n  {expected}\n  {result}")).collect();
    assert!(wrong.is_empty(), "each template, what Ansible gives, and what we give:\n{}", wrong.join("\n"));
}
