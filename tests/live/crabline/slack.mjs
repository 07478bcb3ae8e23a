// Starts Crabline's Slack server, prints its manifest as one line, and ends when stdin does.
// Arguments: the address that takes events, and a file for its record of calls.
import net from "node:net";

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...given) {
  const [options] = given.flat();
  if (options?.host !== "127.0.0.1") {
    console.error("the emulator tried to leave loopback");
    process.exit(3);
  }
  return connect.apply(this, given);
};

const { startSlackServer } = await import("@openclaw/crabline");
const [eventsRequestUrl, recorderPath] = process.argv.slice(-2);
const server = await startSlackServer({ host: "127.0.0.1", port: 0, eventsRequestUrl, recorderPath });
console.log(JSON.stringify(server.manifest));
process.stdin.on("end", () => server.close().then(() => process.exit(0))).resume();
