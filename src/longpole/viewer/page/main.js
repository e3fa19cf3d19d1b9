import { steer } from "longpole/controls.js";
import { data } from "longpole/data.js";
import { showFlameGraph } from "longpole/flame.js";
import { enhanceTables } from "longpole/tables.js";
import { Timeline } from "longpole/timeline.js";
import { offerWhatIf } from "longpole/whatif.js";

const timeline = new Timeline();
steer(timeline);
showFlameGraph();
enhanceTables();
if (data.live) offerWhatIf(timeline);
