//! `password_hash`, with the defaults and the output of Ansible over passlib.

use base64::Engine;
use base64::engine::{GeneralPurpose, general_purpose::NO_PAD};

use crate::data::Val;
use crate::jinja::{Args, Budget, Fault, Random, Res, fail};

const DIGITS: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const BCRYPT_SALT: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::BCRYPT,
    NO_PAD
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(base64::engine::DecodePaddingMode::RequireNone),
);

pub fn password_hash(value: &Val, args: &Args, budget: &mut Budget) -> Res<Val> {
    let [scheme, salt, salt_size, rounds, ident] =
        args.bind(["hashtype", "salt", "salt_size", "rounds", "ident"])?;
    let password = value.string()?.as_bytes();
    if password.len() > 4096 || password.contains(&0) {
        return fail("the password has more than 4096 bytes, or a zero byte");
    }
    let rounds = rounds.given().filter(|rounds| rounds.truthy()).map(|rounds| {
        rounds.text().parse::<u32>().map_err(|_| Fault::invalid("`rounds` is not a whole number"))
    });
    let rounds = rounds.transpose()?;
    let salt = |longest: usize| -> Res<String> {
        let salt = match salt.given().filter(|salt| salt.truthy()) {
            Some(salt) => salt.text().into_owned(),
            None => {
                let size = Some(salt_size.size_or(0)?).filter(|size| *size > 0).unwrap_or(longest);
                let digit = |_| Random::System.choice(DIGITS).map(char::from);
                (0..size.min(longest + 1)).map(digit).collect::<Res<_>>()?
            }
        };
        match salt.len() <= longest && salt.bytes().all(|digit| DIGITS.contains(&digit)) {
            true => Ok(salt),
            false => fail(format!("a salt has at most {longest} letters, digits, dots and slashes")),
        }
    };
    let hash = match scheme.str_or("sha512")? {
        "sha512" | "sha512_crypt" => sha(6, password, &salt(16)?, rounds.unwrap_or(656_000), budget),
        "sha256" | "sha256_crypt" => sha(5, password, &salt(16)?, rounds.unwrap_or(535_000), budget),
        "bcrypt" | "blowfish" => {
            blowfish(ident.str_or("2b")?, password, &salt(22)?, rounds.unwrap_or(12), budget)
        }
        _ => fail("only sha512, sha256 and bcrypt are supported"),
    };
    hash.map(Val::from)
}

/// SHA-crypt, whose `id` is 5 for SHA-256 and 6 for SHA-512.
fn sha(id: u8, password: &[u8], salt: &str, rounds: u32, budget: &mut Budget) -> Res<String> {
    let params = sha_crypt::Params::new(rounds)
        .map_err(|_| Fault::invalid("`rounds` is not from 1000 to 999999999"))?;
    budget.spend((rounds as usize).saturating_mul(1 + password.len() / 128))?;
    let digest = match id {
        5 => sha_crypt::sha256_crypt(password, salt.as_bytes(), params).to_vec(),
        _ => sha_crypt::sha512_crypt(password, salt.as_bytes(), params).to_vec(),
    };
    // Each group takes a byte from each third of the digest, in an order that rotates.
    let third = digest.len() / 3;
    let group = |i: usize| {
        let mut bytes = vec![digest[i], digest[i + third], digest[i + 2 * third]];
        bytes.rotate_left(if id == 5 { 2 * i % 3 } else { i % 3 });
        bytes
    };
    let rest = digest[3 * third..].iter().rev().copied().collect();
    let mut text = match rounds {
        5000 => format!("${id}${salt}$"),
        _ => format!("${id}$rounds={rounds}${salt}$"),
    };
    for bytes in (0..third).map(group).chain([rest]) {
        let bits = bytes.iter().fold(0, |bits, byte| bits << 8 | usize::from(*byte));
        text.extend((0..=bytes.len()).map(|i| char::from(DIGITS[bits >> (6 * i) & 63])));
    }
    Ok(text)
}

fn blowfish(ident: &str, password: &[u8], salt: &str, cost: u32, budget: &mut Budget) -> Res<String> {
    let version = match ident {
        "2a" => bcrypt::Version::TwoA,
        "2b" => bcrypt::Version::TwoB,
        "2y" => bcrypt::Version::TwoY,
        _ => return fail("`ident` is not 2a, 2b or 2y"),
    };
    let salt = BCRYPT_SALT.decode(salt).ok().and_then(|bytes| bytes.try_into().ok());
    let salt = salt.ok_or_else(|| Fault::invalid("a salt for bcrypt has 22 characters"))?;
    budget.spend(2usize.saturating_pow(cost).saturating_mul(128))?;
    let hash = bcrypt::hash_with_salt(password, cost, salt);
    hash.map(|hash| hash.format_for_version(version)).map_err(|_| Fault::invalid("`rounds` is less than 4"))
}
