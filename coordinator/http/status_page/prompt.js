"use strict";
// The box that sends a prompt, with any images, and streams its reply.

let openRequest = null; // This aborts the request that is under way.

function imagePart(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({type: "image_url", image_url: {url: reader.result}});
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

function attach(files) {
  const list = new DataTransfer();
  for (const file of files) list.items.add(file);
  $("images").files = list.files;
  $("detach").hidden = files.length === 0;
}

async function ask(signal) {
  const images = await Promise.all([...$("images").files].map(imagePart));
  const messages = [{role: "user", content: [...images, {type: "text", text: $("prompt").value}]}];
  const body = JSON.stringify({messages, stream: true, reasoning_effort: "low"});
  const response = await call("v1/chat/completions", {method: "POST", body, signal});
  for await (const event of serverSentEvents(response)) {
    if (event.error) throw event.error;
    $("reasoning").append(event.choices[0].delta.reasoning_content ?? "");
    $("answer").append(event.choices[0].delta.content ?? "");
  }
}

// A screen reader reads the reply once it is no longer busy, and not token by token.
function showSending(isSending) {
  $("send").textContent = isSending ? "Stop" : "Send";
  $("send").formNoValidate = isSending;
  $("reply").setAttribute("aria-busy", isSending);
}

$("try").onsubmit = async event => {
  event.preventDefault();
  if (openRequest) return openRequest.abort();
  openRequest = new AbortController();
  showSending(true);
  for (const part of $("reply").children) part.textContent = "";
  try {
    await ask(openRequest.signal);
  } catch (error) {
    if (!openRequest.signal.aborted) $("failure").textContent = `The request failed: ${error.message}`;
  }
  openRequest = null;
  showSending(false);
};

$("prompt").onkeydown = event => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !openRequest) $("send").click();
};

// Office programs copy a picture of the text beside the text, which is what the user means.
$("prompt").onpaste = event => {
  const {files, types} = event.clipboardData;
  const pasted = [...files].filter(file => file.type.startsWith("image/"));
  if (pasted.length === 0 || types.includes("text/rtf")) return;
  event.preventDefault();
  attach([...$("images").files, ...pasted]);
};

$("images").onchange = () => attach([...$("images").files]);

$("detach").onclick = () => {
  attach([]);
  $("images").focus();
};
