//! etcd's write-ahead log, as far as is needed to keep its last entries.
//!
//! A member writes an entry before the write is acknowledged, but notes that it is committed only along with the
//! next. After a power cut, `--force-new-cluster` would drop it. One more record, in the copy, commits it.

use std::io::Read;

use prost::Message;

const ENTRY: i64 = 2;
const STATE: i64 = 3;
/// Begins a file, and carries the checksum over from the one before.
const CARRY: i64 = 4;
/// A frame begins with its length in these bits, and above them the number of bytes that pad it to eight.
const LENGTH_BITS: u32 = 56;

#[derive(Clone, Message)]
struct Record {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(uint32, tag = "2")]
    crc: u32,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

#[derive(Clone, Message)]
struct Entry {
    #[prost(uint64, tag = "2")]
    term: u64,
    #[prost(uint64, tag = "3")]
    index: u64,
}

#[derive(Clone, Message)]
struct State {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(uint64, tag = "2")]
    vote: u64,
    #[prost(uint64, tag = "3")]
    commit: u64,
}

/// How a log ends.
#[derive(Default)]
pub(super) struct End {
    /// Where the whole records of the last file stop.
    pub offset: u64,
    crc: u32,
    term: u64,
    index: u64,
    state: State,
}

/// CRC-32C, going on from `crc`.
fn checksum(crc: u32, bytes: &[u8]) -> u32 {
    let bit = |crc: u32, _| (crc >> 1) ^ (0x82F6_3B78 * (crc & 1));
    !bytes.iter().fold(!crc, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), bit))
}

impl End {
    /// Goes on through the next file. `None` for one that is torn or damaged, which is left for etcd to judge.
    pub fn after(mut self, mut file: impl Read) -> Option<End> {
        self.offset = 0;
        loop {
            let mut head = Vec::new();
            file.by_ref().take(8).read_to_end(&mut head).ok()?;
            // The room that etcd has set aside is zeros.
            if head.iter().all(|byte| *byte == 0) {
                return Some(self);
            }
            let head = u64::from_le_bytes(head.try_into().ok()?);
            let (length, padding) = (head & ((1 << LENGTH_BITS) - 1), (head >> LENGTH_BITS) & 7);
            let mut frame = Vec::new();
            file.by_ref().take(length + padding).read_to_end(&mut frame).ok()?;
            let record = Record::decode(frame.get(..length as usize)?).ok()?;
            match record.kind {
                CARRY => {}
                _ if record.crc != checksum(self.crc, &record.data) => return None,
                ENTRY => {
                    let entry = Entry::decode(&*record.data).ok()?;
                    (self.term, self.index) = (entry.term, entry.index);
                }
                STATE => self.state = State::decode(&*record.data).ok()?,
                _ => {}
            }
            (self.crc, self.offset) = (record.crc, self.offset + 8 + length + padding);
        }
    }

    /// The last entry's term and index.
    pub fn last_entry(&self) -> Option<(u64, u64)> {
        (self.index > 0).then_some((self.term, self.index))
    }

    /// The frame that commits every entry, unless all are committed.
    pub fn commit(&self) -> Option<Vec<u8>> {
        (self.index > self.state.commit && self.state.term > 0).then(|| {
            let data = State { commit: self.index, ..self.state }.encode_to_vec();
            let record = Record { kind: STATE, crc: checksum(self.crc, &data), data }.encode_to_vec();
            let padding = record.len().next_multiple_of(8) - record.len();
            let mark = if padding == 0 { 0 } else { 0x80 | padding as u64 };
            [&(record.len() as u64 | mark << LENGTH_BITS).to_le_bytes(), &record[..], &[0; 8][..padding]]
                .concat()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From a member of etcd 3.5 that was killed just after a write, up to the zeros.
    const LOG: &[u8] = include_bytes!("../../tests/killed.wal");

    #[test]
    fn the_last_write_gets_committed() {
        let end = End::default().after([LOG, &[0; 64]].concat().as_slice()).unwrap();
        assert_eq!((end.offset, end.index), (LOG.len() as u64, end.state.commit + 1));
        assert_eq!(end.last_entry(), Some((end.state.term, end.index)));
        let mended = End::default().after([LOG, &end.commit().unwrap()].concat().as_slice()).unwrap();
        assert_eq!(
            (mended.state.commit, mended.state.term, mended.commit()),
            (end.index, end.state.term, None)
        );
    }

    #[test]
    fn a_damaged_log_is_left_alone() {
        let mut log = LOG.to_vec();
        log[LOG.windows(8).position(|bytes| bytes == b"greeting").unwrap()] ^= 1;
        assert!(End::default().after(log.as_slice()).is_none());
        assert!(End::default().after(&LOG[..LOG.len() - 9]).is_none());
    }
}
