//! gRPC calls with one request and one answer.

use hyper::Method;
use percent_encoding::percent_decode;
use prost::Message;

use crate::clients::{
    Error, Result,
    transport::{Answer, Call, Transport},
};

/// `method` is a service of `runtime.v1`, a slash and a name. CRI makes all that we call safe to repeat.
pub async fn call<T: Message + Default>(
    transport: &Transport,
    method: &str,
    request: impl Message,
) -> Result<T> {
    let message = request.encode_to_vec();
    let length = u32::try_from(message.len()).map_err(|_| Error::Other(format!("{method}: too long")))?;
    let call = Call {
        method: Method::POST,
        path: &format!("/runtime.v1.{method}"),
        headers: &[("content-type", "application/grpc"), ("te", "trailers")],
        body: [&[0], &length.to_be_bytes()[..], &message].concat().into(),
        repeatable: true,
    };
    decode(method, &transport.send(&call).await?)
}

fn decode<T: Message + Default>(method: &str, answer: &Answer) -> Result<T> {
    let unreadable = |why: &str| Error::Other(format!("cannot read the runtime's answer to {method}: {why}"));
    let code = answer.headers.get("grpc-status").and_then(|code| code.to_str().ok()?.parse().ok());
    let code = code.ok_or_else(|| unreadable(&format!("HTTP {} with no gRPC status", answer.status)))?;
    if code != 0 {
        let message = answer.headers.get("grpc-message").map_or(method.as_bytes(), |text| text.as_bytes());
        return Err(Error::Status {
            code,
            message: percent_decode(message).decode_utf8_lossy().into_owned(),
        });
    }
    match answer.body.split_first_chunk() {
        Some((&[0, a, b, c, d], message)) if u32::from_be_bytes([a, b, c, d]) as usize == message.len() => {
            T::decode(message).map_err(|error| unreadable(&error.to_string()))
        }
        _ => Err(unreadable("it is not one uncompressed message")),
    }
}
