// Uploads a file with Google's client, and prints the name that it is given.

import { GoogleGenAI } from "@google/genai";

const file = new Blob(["Count for me."], { type: "text/plain" });
console.log((await new GoogleGenAI({}).files.upload({ file })).name);
