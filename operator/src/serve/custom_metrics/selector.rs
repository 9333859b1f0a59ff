//! Label selectors, as Kubernetes writes them in a query.

use kube::core::{Expression, Selector};

/// `None` if it is not one.
pub fn parse(text: &str) -> Option<Selector> {
    let mut in_set = false;
    let terms = text.split(|character| {
        in_set = character == '(' || (in_set && character != ')');
        character == ',' && !in_set
    });
    terms.filter(|_| !text.trim().is_empty()).map(expression).collect()
}

fn expression(term: &str) -> Option<Expression> {
    if let Some((head, set)) = term.trim_end().strip_suffix(')').and_then(|term| term.split_once('(')) {
        let (name, operator) = head.trim().split_once(' ')?;
        let values = set.split(',').map(word).collect::<Option<_>>()?;
        return match operator.trim() {
            "in" => Some(Expression::In(key(name)?, values)),
            "notin" => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(if let Some((name, value)) = term.split_once("!=") {
        Expression::NotEqual(key(name)?, word(value)?)
    } else if let Some((name, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Expression::Equal(key(name)?, word(value)?)
    } else if let Some(name) = term.trim().strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(term)?)
    })
}

fn key(text: &str) -> Option<String> {
    word(text).filter(|key| !key.is_empty())
}

fn word(text: &str) -> Option<String> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
    text.trim().chars().all(is_allowed).then(|| text.trim().into())
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;

    use super::*;

    #[test]
    fn every_form_selects_as_in_kubernetes_and_nonsense_is_refused() {
        let labels = [("a.b/c".into(), "x".into()), ("empty".into(), String::new())].into();
        let matches = |text: &str| parse(text).map(|selector| selector.matches(&labels));
        for text in ["", " ", "a.b/c=x", "a.b/c == x, empty=", "d!=x", "!d,empty", "a.b/c in (w, x),d notin(x)"] {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        for text in ["a.b/c=y", "a.b/c!=x", "d", "!empty", "empty,a.b/c notin (w,x)"] {
            assert_eq!(matches(text), Some(false), "{text}");
        }
        for text in ["=x", "a,", "a in (x", "a at (x)", "a=b=c", "a b", "a>1"] {
            assert_eq!(matches(text), None, "{text}");
        }
    }
}
