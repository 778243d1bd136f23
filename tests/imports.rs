//! Modules of a crate never import each other in a circle.
//!
//! An import is a `use`, or a path in the code, and leads to the module that defines the item. `mod x;`, re-exports and
//! `#[cfg(test)]` items are no imports. Two graphs must have no circle: that of files, and that of sibling modules taken
//! with their descendants.

use petgraph::{Graph, algo::tarjan_scc};
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};
use syn::{Item, UseTree, Visibility};

type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// Its names from the crate's root on.
    name: Segments,
    file: PathBuf,
    /// The names that it defines.
    items: BTreeSet<String>,
    /// What each `use` brings into scope, under its name or under `*`.
    uses: Vec<(String, Segments)>,
    imports: Vec<Segments>,
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn read_file(&mut self, name: Segments, file: &Path, folder: &Path) {
        let syntax = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap();
        self.read_items(Module { name, file: file.to_owned(), ..Module::default() }, &syntax.items, folder);
    }

    /// `folder` has the files of the module's children.
    fn read_items(&mut self, mut module: Module, items: &[Item], folder: &Path) {
        for item in items {
            let tokens = item.to_token_stream();
            let attributes =
                tokens.clone().into_iter().take_while(|token| !matches!(token, TokenTree::Ident(_)));
            if attributes.map(|token| token.to_string()).any(|text| text == "[cfg (test)]") {
                continue;
            }
            match item {
                Item::Mod(child) => {
                    let name = [&module.name[..], &[child.ident.to_string()]].concat();
                    let inner = folder.join(child.ident.to_string());
                    match (&child.content, inner.with_extension("rs")) {
                        (Some((_, items)), _) => self.read_items(
                            Module { name, file: module.file.clone(), ..Module::default() },
                            items,
                            &inner,
                        ),
                        (None, file) if file.exists() => self.read_file(name, &file, &inner),
                        (None, _) => self.read_file(name, &inner.join("mod.rs"), &inner),
                    }
                }
                Item::Use(statement) => {
                    let uses = flatten(&statement.tree, &[]);
                    if matches!(statement.vis, Visibility::Inherited) {
                        module.imports.extend(
                            uses.iter().filter(|(name, _)| name != "*").map(|(_, path)| path.clone()),
                        );
                    }
                    module.uses.extend(uses);
                }
                _ => {
                    module.items.extend(name_of(item));
                    collect_paths(tokens, &mut module.imports);
                }
            }
        }
        self.0.insert(module.name.clone(), module);
    }

    /// The module that `path` names from inside `module`, or the module that defines its item, with whether it is the first.
    fn resolve<'a>(
        &'a self,
        module: &'a Module,
        path: &[String],
        depth: usize,
    ) -> Option<(&'a Module, bool)> {
        let (first, rest) = path.split_first()?;
        let (found, is_module) = match &first[..] {
            "crate" => (&self.0[&Segments::new()], true),
            "super" => (self.0.get(module.name.split_last()?.1)?, true),
            "self" => (module, true),
            name => self.look_up(module, name, depth.checked_sub(1)?)?,
        };
        if !is_module || rest.is_empty() {
            return Some((found, is_module));
        }
        // An item that is not found was made by a macro.
        self.resolve(found, rest, depth).or(Some((found, false)))
    }

    fn look_up<'a>(&'a self, module: &'a Module, name: &str, depth: usize) -> Option<(&'a Module, bool)> {
        if let Some(child) = self.0.get(&[&module.name[..], &[name.to_owned()]].concat()) {
            return Some((child, true));
        }
        if module.items.contains(name) {
            return Some((module, false));
        }
        let through = |wanted: &'a str| module.uses.iter().filter(move |(brought, _)| brought == wanted);
        let named = || {
            module
                .uses
                .iter()
                .filter(|(brought, _)| brought == name)
                .find_map(|(_, path)| self.resolve(module, path, depth))
        };
        let globbed = |(_, path): &(String, Segments)| {
            self.look_up(self.resolve(module, path, depth)?.0, name, depth.checked_sub(1)?)
        };
        // CubeCL's macros make these two companions of a type.
        let companion =
            || self.look_up(module, name.strip_suffix("Expand").or(name.strip_suffix("Launch"))?, depth);
        named().or_else(|| through("*").find_map(globbed)).or_else(companion)
    }

    fn circles(&self) -> Vec<Vec<String>> {
        let mut edges = BTreeSet::new();
        for user in self.0.values() {
            for path in &user.imports {
                // A lone name that matches a module is a variable.
                let found =
                    self.resolve(user, path, 6).filter(|&(_, is_module)| !is_module || path.len() > 1);
                let Some((owner, _)) = found.filter(|(owner, _)| owner.file != user.file) else { continue };
                edges.insert([user, owner].map(|module| module.file.display().to_string()));
                if let Some(level) =
                    user.name.iter().zip(&owner.name).position(|(ours, theirs)| ours != theirs)
                {
                    edges.insert([user, owner].map(|module| module.name[..=level].join("::")));
                }
            }
        }
        let names = Vec::from_iter(BTreeSet::from_iter(edges.iter().flatten()));
        let number = |name| names.binary_search(&name).unwrap() as u32;
        let graph =
            Graph::<(), ()>::from_edges(edges.iter().map(|[user, owner]| (number(user), number(owner))));
        let circles = tarjan_scc(&graph).into_iter().filter(|members| members.len() > 1);
        circles
            .map(|members| members.into_iter().map(|member| names[member.index()].clone()).collect())
            .collect()
    }
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<(String, Segments)> {
    let path = |last: &syn::Ident| {
        if last == "self" { prefix.to_vec() } else { [prefix, &[last.to_string()]].concat() }
    };
    match tree {
        UseTree::Path(step) => flatten(&step.tree, &[prefix, &[step.ident.to_string()]].concat()),
        UseTree::Group(group) => group.items.iter().flat_map(|tree| flatten(tree, prefix)).collect(),
        UseTree::Glob(_) => vec![("*".to_owned(), prefix.to_vec())],
        UseTree::Name(name) => vec![(path(&name.ident).pop().unwrap(), path(&name.ident))],
        UseTree::Rename(rename) => vec![(rename.rename.to_string(), path(&rename.ident))],
    }
}

/// Every run of names that `::` joins. Tokens show those inside macros too, which a syntax tree does not.
fn collect_paths(tokens: TokenStream, paths: &mut Vec<Segments>) {
    let (mut before, mut is_open) = (String::new(), false);
    for token in tokens {
        match token {
            TokenTree::Punct(mark) => {
                before.push(mark.as_char());
                continue;
            }
            TokenTree::Ident(name) if before == "::" && is_open => {
                paths.last_mut().unwrap().push(name.to_string())
            }
            TokenTree::Ident(name) => {
                is_open = before != "." && !before.ends_with("::");
                paths.extend(is_open.then(|| vec![name.to_string()]));
            }
            TokenTree::Group(group) => {
                collect_paths(group.stream(), paths);
                is_open = false;
            }
            TokenTree::Literal(_) => is_open = false,
        }
        before.clear();
    }
}

fn circles(root: &Path) -> Vec<Vec<String>> {
    let mut modules = Crate::default();
    modules.read_file(Segments::new(), root, root.parent().unwrap());
    modules.circles()
}

#[test]
fn no_crate_has_a_circle() {
    let output =
        Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--format-version=1"]).output().unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let targets = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|package| package["targets"].as_array().unwrap());
    let roots: Vec<_> = targets.map(|target| Path::new(target["src_path"].as_str().unwrap())).collect();
    let found: Vec<_> =
        roots.iter().flat_map(|root| circles(root).into_iter().map(move |circle| (root, circle))).collect();
    assert!(found.is_empty() && roots.len() > 10, "{found:#?}");
}

fn count_circles(files: &[(&str, &str)]) -> usize {
    let folder = tempfile::tempdir().unwrap();
    for (name, source) in files {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), source).unwrap();
    }
    circles(&folder.path().join("lib.rs")).len()
}

/// Whether `source` closes a circle, in a module that another one imports.
fn imports_back(source: &str) -> bool {
    let (lib, b) = ("mod a; mod b; pub use a::A; pub use b::*;", format!("pub struct B; {source}"));
    count_circles(&[("lib.rs", lib), ("a.rs", "use crate::B; pub struct A(B);"), ("b.rs", &b)]) > 0
}

#[test]
fn every_way_to_import_closes_a_circle() {
    for source in [
        "use crate::a::A;",
        "use super::a::A as Other;",
        "use crate::A;",
        "use crate::{a::{self as other, A}, b};",
        "use crate::*; fn f(_: A) {}",
        "use crate::a::AExpand;",
        "fn f() { let _ = vec![crate::A::new()]; }",
        "fn f() { crate::a::made_by_a_macro(); }",
        "pub use crate::A; fn f(_: A) {}",
        "#[cfg(test)] fn test() {} use crate::A;",
    ] {
        assert!(imports_back(source), "{source}");
    }
}

#[test]
fn what_is_no_import_closes_none() {
    for source in [
        "/// [`crate::A`]\nconst S: &str = \"crate::A\";",
        "#[cfg(test)] mod tests { use crate::A; }",
        "pub(crate) use crate::A;",
        "use other_crate::a::A;",
    ] {
        assert!(!imports_back(source), "{source}");
    }
}

#[test]
fn siblings_count_with_their_descendants() {
    let files = [
        ("lib.rs", "mod a; mod b;"),
        ("a/mod.rs", "pub mod high; pub mod low;"),
        ("a/high.rs", "use crate::b::B;"),
        ("a/low.rs", "pub struct Low;"),
        ("b.rs", "use crate::a::low::Low; pub struct B;"),
    ];
    assert_eq!(count_circles(&files), 1);
}
