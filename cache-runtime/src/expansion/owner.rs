//! Decides whose values a function may be given, when several functions can render one key.
//!
//! The owner goes into the entry's fingerprint, so an entry of another owner is a miss. Most
//! functions have none, which lets them be renamed or moved without losing their entries.

use std::collections::BTreeSet;

use crate::format::key::{Declaration, Role, Usage};

pub(super) fn of(function: &'static Declaration) -> Option<String> {
    let key = Usage { function, template: function.templates.first()? };
    for other in Usage::all(&[Role::SingleKey]).filter(|&other| key.clashes_with(other)) {
        tracing::warn!(
            template = key.template.text,
            "`{}` and `{}` have the same template, so each replaces the other's entries; \
             change one, or add `shared` to both if they return the same value",
            function.name(),
            other.function.name(),
        );
    }
    of_key(key)
}

fn of_key(key: Usage) -> Option<String> {
    match key.template.role {
        Role::SingleKey => of_single(key),
        Role::BatchKey => {
            let singles = Usage::all(&[Role::SingleKey]);
            of_partner(key, singles.filter(|&single| key.is_same_template(single)).collect())
        }
        Role::Rendered => of_rendered(key),
        _ => {
            let readers = Usage::all(&[Role::SingleKey, Role::BatchKey]);
            of_partner(key, readers.filter(|&reader| key.overlaps(reader)).collect())
        }
    }
}

fn of_single(key: Usage) -> Option<String> {
    let has_clash = Usage::all(&[Role::SingleKey]).any(|other| key.clashes_with(other));
    if has_clash { Some(identity(key)) } else { of_template(key) }
}

/// A closure shares with the functions that have its template. Without one, it keeps apart from
/// every other template that can render its keys.
fn of_rendered(key: Usage) -> Option<String> {
    let readers = Usage::all(&[Role::SingleKey, Role::BatchKey]);
    let partners: Vec<_> = readers.filter(|&reader| key.is_same_template(reader)).collect();
    if !partners.is_empty() {
        return of_partner(key, partners);
    }
    let mut others = Usage::all(&[Role::SingleKey, Role::BatchKey, Role::Rendered]);
    others.any(|other| key.overlaps(other) && !key.is_same_template(other)).then(|| key.shape())
}

/// One owner is enough to keep `user:all` and `user:<name>` apart. It goes to the template with
/// fewer placeholders, which has fewer entries to lose.
fn of_template(key: Usage) -> Option<String> {
    let rank = |usage: Usage| (usage.template.pattern.matches('%').count(), usage.shape());
    let mut readers = Usage::all(&[Role::SingleKey, Role::BatchKey]);
    readers.any(|other| key.overlaps(other) && rank(key) < rank(other)).then(|| key.shape())
}

/// A batch or a put takes the owner of the reader that it belongs to. If nothing tells which one
/// that is, it shares with none of them.
fn of_partner(key: Usage, mut readers: Vec<Usage>) -> Option<String> {
    prefer(&mut readers, |&reader| key.is_same_template(reader));
    prefer(&mut readers, |reader| reader.template.role == Role::SingleKey);
    prefer(&mut readers, |reader| key.function.is_shared && reader.function.is_shared);
    prefer(&mut readers, |reader| reader.template.text == key.template.text);
    let mut owners: BTreeSet<_> = readers.into_iter().map(of_key).collect();
    match owners.len() {
        0 => of_template(key),
        1 => owners.pop_first().flatten(),
        _ => Some(identity(key)),
    }
}

fn prefer(usages: &mut Vec<Usage>, is_better: impl Fn(&Usage) -> bool) {
    if usages.iter().any(&is_better) {
        usages.retain(is_better);
    }
}

/// A stored format, like the rest of the fingerprint.
fn identity(key: Usage) -> String {
    if key.function.is_shared {
        return format!("shared {}", key.shape());
    }
    let name = key.function.name();
    // Functions in two blocks of one function can have one path.
    let mut others = Usage::all(&[Role::SingleKey]).filter(|&other| key.clashes_with(other));
    if others.any(|other| other.function.name() == name) {
        format!("{name}:{}", key.function.line)
    } else {
        name
    }
}
