//! The manual holds together: its links resolve, the README lists it, and its Rust is compiled.

use std::fs;
use std::path::Path;

use regex_lite::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// The Markdown files, by their paths from the root.
fn pages() -> Vec<String> {
    let in_folder = |folder: &'static str| {
        let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
        entries.map(move |entry| format!("{folder}{}", entry.unwrap().file_name().display()))
    };
    let pages: Vec<_> =
        in_folder("").chain(in_folder("docs/")).filter(|name| name.ends_with(".md")).collect();
    assert!(pages.iter().any(|page| page == "docs/listeners.md"), "{pages:?}");
    pages
}

/// A page without its blocks of code.
fn prose(path: impl AsRef<Path>) -> String {
    Regex::new(r"(?ms)^ *```.*?^ *```").unwrap().replace_all(&read(path), "").into_owned()
}

/// The anchors that GitHub gives the headings of a page.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

fn resolves(page: &str, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let page = Path::new(ROOT).join(page);
    let target = if file.is_empty() { page } else { page.parent().unwrap().join(file) };
    target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor))
}

#[test]
fn each_link_leads_to_a_file_and_a_heading_that_exist() {
    let (local_link, mut broken) = (Regex::new(r"\]\(([^):\s]+)\)").unwrap(), Vec::new());
    for page in pages() {
        let text = prose(&page);
        let links = local_link.captures_iter(&text).filter(|link| !resolves(&page, &link[1]));
        broken.extend(links.map(|link| format!("{page}: {}", &link[1])));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_has_a_row_for_each_page() {
    let readme = read("README.md");
    let mut missing = pages();
    missing.retain(|page| page != "README.md" && !readme.contains(&format!("]({page}) |")));
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn each_page_with_rust_in_it_is_a_doctest() {
    let doctests = read("tests/support/manual.rs");
    let mut missing = pages();
    missing.retain(|page| read(page).contains("```rust") && !doctests.contains(&format!("\"{page}\"")));
    assert!(missing.is_empty(), "add {missing:?} to tests/support/manual.rs");
}

#[test]
fn no_block_of_rust_escapes_the_compiler() {
    let escape = Regex::new(r"(?m)^ *```(rs\b|rust.*ignore)").unwrap();
    let mut escaping = pages();
    escaping.retain(|page| escape.is_match(&read(page)));
    assert!(escaping.is_empty(), "{escaping:?}");
}
