// Calls a model in each way that the npm clients have, given only their usual variables.
//
//   node ask.js once           each way once
//   node ask.js until-refused  all ways at once, each until it fails
//
// For each way it prints a line of JSON: its answers, its error, and how many requests it made.

import { AsyncLocalStorage } from "node:async_hooks";

import { anthropic as aiAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { openai as aiOpenai } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import { generateText, streamText } from "ai";
import OpenAI from "openai";

const MOST_CALLS = 200;
const current = new AsyncLocalStorage();
const send = globalThis.fetch;
globalThis.fetch = (address, options) => {
  const { hostname } = new URL(address.url ?? address);
  if (hostname !== "127.0.0.1") throw new Error(`${hostname} is not on loopback`);
  current.getStore().requests += 1;
  return send(address, options);
};

const openai = new OpenAI();
const anthropic = new Anthropic();
const gemini = new GoogleGenAI({}).models;
// This one reads no variable for its address.
const aiGoogle = createGoogleGenerativeAI({
  baseURL: `${process.env.GOOGLE_GEMINI_BASE_URL}/v1beta`,
  apiKey: process.env.GEMINI_API_KEY,
});

const messages = [{ role: "user", content: "Count for me." }];
const chat = { model: "gpt-4.1", messages };
const response = { model: "gpt-4.1", input: "Count for me." };
const message = { model: "claude-haiku-4-5", messages, max_tokens: 1000 };
const content = { model: "gemini-2.5-flash", contents: "Count for me." };

async function joined(stream, textOf) {
  let text = "";
  for await (const event of await stream) text += textOf(event) ?? "";
  return text;
}

const ways = {
  "openai chat": async () =>
    (await openai.chat.completions.create(chat)).choices[0].message.content,
  "openai chat, streamed": () =>
    joined(openai.chat.completions.create({ ...chat, stream: true }), (chunk) => chunk.choices[0].delta.content),
  "openai responses": async () => (await openai.responses.create(response)).output_text,
  "openai responses, streamed": () =>
    joined(openai.responses.create({ ...response, stream: true }), (event) => event.delta),
  anthropic: async () => (await anthropic.messages.create(message)).content[0].text,
  "anthropic, streamed": () => anthropic.messages.stream(message).finalText(),
  genai: async () => (await gemini.generateContent(content)).text,
  "genai, streamed": () => joined(gemini.generateContentStream(content), (chunk) => chunk.text),
};
for (const [name, model] of Object.entries({
  "ai openai chat": aiOpenai.chat(chat.model),
  "ai openai responses": aiOpenai(response.model),
  "ai anthropic": aiAnthropic(message.model),
  "ai google": aiGoogle(content.model),
})) {
  ways[name] = async () => (await generateText({ model, messages })).text;
  ways[`${name}, streamed`] = () =>
    joined(streamText({ model, messages, onError() {} }).fullStream, (part) => {
      if (part.type === "error") throw part.error;
      return part.text;
    });
}

async function follow(way, calls) {
  const result = { way, answers: [], requests: 0 };
  try {
    while (result.answers.length < calls) result.answers.push(await current.run(result, ways[way]));
  } catch (error) {
    Object.assign(result, { error: error.message, status: error.status ?? error.statusCode });
  }
  console.log(JSON.stringify(result));
}

const calls = { once: 1, "until-refused": MOST_CALLS }[process.argv[2]];
await Promise.all(Object.keys(ways).map((way) => follow(way, calls)));
