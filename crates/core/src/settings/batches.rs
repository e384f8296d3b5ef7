//! Numbers of hosts, as in Ansible's `serial`: how many go at once, and how many may fail.

use kubeplant_inventory::Value;

use super::{Setting, Shape};

/// The size of each batch. The last one repeats.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batches(Vec<Size>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Hosts(usize),
    Percent(usize),
}

impl Setting for Size {
    const SHAPE: Shape = Shape::Text("a number of hosts, or a percentage such as 10%");

    fn parse(value: &Value) -> Result<Size, String> {
        let text = String::parse(value)?;
        let size = match text.trim().strip_suffix('%') {
            Some(share) => share.parse().ok().filter(|share| *share <= 100).map(Size::Percent),
            None => text.trim().parse().ok().map(Size::Hosts),
        };
        size.ok_or_else(String::new)
    }

    fn unset() -> Size {
        Size::Hosts(0)
    }
}

impl Size {
    /// A percentage is rounded down.
    pub fn of(self, total: usize) -> usize {
        match self {
            Size::Hosts(hosts) => hosts,
            Size::Percent(share) => total * share / 100,
        }
    }
}

impl Setting for Batches {
    const SHAPE: Shape = Shape::Text("a number of hosts, a percentage such as 20%, or a list of those");

    fn parse(value: &Value) -> Result<Batches, String> {
        let size = |value: &Value| Size::parse(value).ok().filter(|size| *size != Size::Hosts(0));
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
            let size = self.0.get(batches.len()).or(self.0.last()).map_or(1, |size| size.of(total));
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
