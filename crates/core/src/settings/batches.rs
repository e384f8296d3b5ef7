//! Ansible's `serial`: how many hosts go at once.

use kubeplant_inventory::Value;

use super::{Setting, Shape};

/// The size of each batch. The last one repeats.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batches(Vec<Size>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Size {
    Hosts(usize),
    Percent(usize),
}

impl Setting for Batches {
    const SHAPE: Shape = Shape::Text("a number of hosts, a percentage such as 20%, or a list of those");

    fn parse(value: &Value) -> Result<Batches, String> {
        let size = |value: &Value| {
            let text = String::parse(value).ok()?;
            match text.trim().strip_suffix('%') {
                Some(share) => share.parse().ok().filter(|share| *share <= 100).map(Size::Percent),
                None => text.trim().parse().ok().filter(|hosts| *hosts > 0).map(Size::Hosts),
            }
        };
        let sizes: Option<Vec<Size>> = match value {
            Value::List(items) => items.iter().map(size).collect(),
            one => size(one).map(|size| vec![size]),
        };
        sizes.filter(|sizes| !sizes.is_empty()).map(Batches).ok_or_else(String::new)
    }

    fn unset() -> Batches {
        Batches::default()
    }
}

impl Batches {
    /// Splits `hosts`. A percentage is of `total`, rounded down, and at least one host.
    pub fn split<'h, T>(&self, mut hosts: &'h [T], total: usize) -> Vec<&'h [T]> {
        let mut batches = Vec::new();
        while !hosts.is_empty() {
            let size = match self.0.get(batches.len()).or(self.0.last()) {
                Some(Size::Hosts(hosts)) => *hosts,
                Some(Size::Percent(share)) => total * share / 100,
                None => 1,
            };
            let (batch, rest) = hosts.split_at(size.clamp(1, hosts.len()));
            batches.push(batch);
            hosts = rest;
        }
        batches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(value: Value, hosts: usize) -> Vec<usize> {
        Batches::parse(&value)
            .unwrap()
            .split(&vec![(); hosts], hosts)
            .iter()
            .map(|batch| batch.len())
            .collect()
    }

    #[test]
    fn batches_are_sized_as_in_ansible() {
        assert_eq!(sizes(Value::Int(2), 5), [2, 2, 1]);
        assert_eq!(sizes(Value::String("20%".into()), 3), [1, 1, 1]);
        assert_eq!(sizes(Value::List(vec![Value::Int(1), Value::String("50%".into())]), 9), [1, 4, 4]);
        assert!(Batches::parse(&Value::Int(0)).is_err());
    }
}
