//! Checks the order of imports inside kafka-listen, which ARCHITECTURE.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;

/// A module may import those of its own layer and of the layers after it.
const LAYERS: &[&[&str]] = &[
    &["testing", "cli"],
    &["app", "reply"],
    &["consumer"],
    &["dispatch"],
    &["macro_support", "listener", "handler", "recovery"],
    &["producer", "admin"],
    &["client"],
    &["ack", "health", "telemetry", "policy", "codec", "config", "record", "error"],
];

const LONGEST_CYCLE: usize = 3;

/// A module's path within the crate, or an item's.
type ItemPath = Vec<String>;

/// Each module with those whose items it uses. An item that is re-exported counts for the module that defines it.
type Imports = BTreeMap<ItemPath, BTreeSet<ItemPath>>;

static IMPORTS: LazyLock<(Imports, BTreeSet<ItemPath>)> = LazyLock::new(imports);

struct Module {
    /// What each name from a `use` stands for.
    aliases: BTreeMap<String, ItemPath>,
    /// The paths and names in the rest of its code.
    mentions: BTreeSet<ItemPath>,
    /// It imports these without naming them again.
    traits: Vec<ItemPath>,
}

impl Module {
    fn parse(source: &str) -> Self {
        let regex = |pattern| Regex::new(pattern).unwrap();
        let code = regex(r"#\[cfg\(test\)\]\nmod \w+ \{").split(source).next().unwrap();
        let code = regex(r#"//.*|'\\?"'|"(\\[\s\S]|[^"\\])*"|pub\(in [^)]*\)"#).replace_all(code, "pub()");
        let uses = regex(r"(pub(?:\(\w*\))? )?\buse ([^;<]+);");
        let (mut aliases, mut traits) = (BTreeMap::new(), Vec::new());
        for found in uses.captures_iter(&code) {
            for (name, path) in expand(&found[2]) {
                traits.extend(found.get(1).is_none().then(|| path.clone()));
                aliases.insert(name, path);
            }
        }
        let rest = uses.replace_all(&code, "");
        let paths = regex(r"\w+(::\w+)+|\b[A-Z]\w*|[^.\w]\w+\(");
        let split = |path: &str| {
            path.trim_matches(|it: char| !it.is_alphanumeric()).split("::").map(str::to_owned).collect()
        };
        Self {
            aliases,
            traits,
            mentions: paths.find_iter(&rest).map(|found| split(found.as_str())).collect(),
        }
    }
}

/// Turns the tree of a `use` into the names that it binds, each with its path.
fn expand(tree: &str) -> Vec<(String, ItemPath)> {
    let (mut bound, mut prefixes, mut path, mut name) = (Vec::new(), vec![Vec::new()], Vec::new(), None);
    let tokens = Regex::new(r"\w+|[{},*]").unwrap();
    let mut tokens = tokens.find_iter(tree).map(|token| token.as_str()).chain([","]);
    while let Some(token) = tokens.next() {
        match token {
            "as" => name = tokens.next().map(str::to_owned),
            "{" => prefixes.push(std::mem::take(&mut path)),
            "," | "}" => {
                if !path.is_empty() {
                    let mut whole: ItemPath = prefixes.concat().into_iter().chain(path.drain(..)).collect();
                    whole.pop_if(|last| last == "self");
                    bound.push((name.take().unwrap_or_else(|| whole[whole.len() - 1].clone()), whole));
                }
                prefixes.pop_if(|_| token == "}");
            }
            word => path.push(word.to_owned()),
        }
    }
    bound
}

fn read_modules(folder: &Path, path: &[String], modules: &mut BTreeMap<ItemPath, Module>) {
    for entry in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = entry.file_stem().unwrap().to_str().unwrap();
        let own = [path, &[name.to_owned()]].concat();
        if name.ends_with("tests") || name.starts_with("fake_") || ["simulation", "main"].contains(&name) {
            continue;
        } else if entry.is_dir() {
            read_modules(&entry, &own, modules);
        } else {
            let own = if ["mod", "lib"].contains(&name) { path.to_vec() } else { own };
            modules.insert(own, Module::parse(&std::fs::read_to_string(&entry).unwrap()));
        }
    }
}

/// The module that defines what `path` names, as seen from module `from`. Another crate's item gives that crate's name.
fn resolve(
    modules: &BTreeMap<ItemPath, Module>,
    from: &[String],
    path: &[String],
) -> Result<ItemPath, String> {
    let mut current = from.to_vec();
    for (index, segment) in path.iter().enumerate() {
        let child = [&current[..], std::slice::from_ref(segment)].concat();
        match (segment.as_str(), modules[&current].aliases.get(segment)) {
            ("crate", _) => current.clear(),
            ("super", _) => _ = current.pop(),
            ("self", _) => {}
            _ if modules.contains_key(&child) => current = child,
            (_, Some(alias)) if alias[0] == *segment => return Err(segment.clone()),
            (_, Some(alias)) => return resolve(modules, &current, &[alias, &path[index + 1..]].concat()),
            _ if index == 0 && path.len() > 1 => return Err(segment.clone()),
            _ => break,
        }
    }
    Ok(current)
}

/// Returns the imports, and the modules that use the rdkafka crates.
fn imports() -> (Imports, BTreeSet<ItemPath>) {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("kafka-listen/src"), &[], &mut modules);
    let (mut imports, mut users_of_rdkafka) = (Imports::new(), BTreeSet::new());
    for (own, module) in modules.iter().filter(|(own, _)| !own.is_empty()) {
        let targets = imports.entry(own.clone()).or_default();
        // Importing a module is not yet using any of its items.
        let items = module.traits.iter().filter(|path| path[path.len() - 1].starts_with(char::is_uppercase));
        let is_child = |path: &&ItemPath| path.len() == 1 && modules.contains_key(&[&own[..], path].concat());
        for path in module.mentions.iter().chain(items).filter(|path| !is_child(path)) {
            match resolve(&modules, own, path) {
                Ok(target) if target != *own && !target.is_empty() => _ = targets.insert(target),
                Err(other) if other.starts_with("rdkafka") => _ = users_of_rdkafka.insert(own.clone()),
                _ => {}
            }
        }
    }
    let of_worker = &imports[&["dispatch", "worker"].map(str::to_owned)[..]];
    assert!(of_worker.iter().any(|path| path.join("::") == "policy::schedule"), "imports are not found");
    (imports, users_of_rdkafka)
}

fn edges(imports: &Imports) -> impl Iterator<Item = (&ItemPath, &ItemPath)> {
    imports.iter().flat_map(|(from, targets)| targets.iter().map(move |to| (from, to)))
}

fn assert_none<'a>(rule: &str, offenders: impl Iterator<Item = (&'a ItemPath, &'a ItemPath)>) {
    let listed: Vec<String> =
        offenders.map(|(from, to)| format!("{} imports {}", from.join("::"), to.join("::"))).collect();
    assert!(listed.is_empty(), "{rule}:\n{}", listed.join("\n"));
}

#[test]
fn imports_point_downwards() {
    let layer = |path: &ItemPath| {
        LAYERS.iter().position(|layer| layer.contains(&&*path[0])).expect("each module has a layer")
    };
    let (imports, _) = &*IMPORTS;
    assert_none("imports point downwards", edges(imports).filter(|(from, to)| layer(to) < layer(from)));
    let is_mutual = |(from, to): &(&ItemPath, &ItemPath)| from[0] != to[0] && imports[*to].contains(*from);
    assert_none("no two files import each other across a folder's edge", edges(imports).filter(is_mutual));
}

#[test]
fn only_the_client_knows_rdkafka() {
    let is_inside = |path: &ItemPath| path.starts_with(&["client", "rdkafka"].map(str::to_owned));
    let (imports, users_of_rdkafka) = &*IMPORTS;
    assert!(!users_of_rdkafka.is_empty() && users_of_rdkafka.iter().all(is_inside), "{users_of_rdkafka:?}");
    let outsiders = edges(imports).filter(|(from, to)| from[0] != "client" && is_inside(to));
    assert_none("the rest of the crate uses the client's traits", outsiders);
}

#[test]
fn no_cycle_has_more_than_three_files() {
    let (imports, _) = &*IMPORTS;
    let reachable_from = |start| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(module) = next.pop() {
            next.extend(imports[module].iter().filter(|target| seen.insert(*target)));
        }
        seen
    };
    let reachable: BTreeMap<&ItemPath, BTreeSet<&ItemPath>> =
        imports.keys().map(|it| (it, reachable_from(it))).collect();
    let cycle_size =
        |module| reachable[module].iter().filter(|other| reachable[**other].contains(module)).count();
    let in_long_cycles =
        edges(imports).filter(|(from, to)| reachable[to].contains(from) && cycle_size(*from) > LONGEST_CYCLE);
    assert_none("these imports make up cycles of more than three files", in_long_cycles);
}
