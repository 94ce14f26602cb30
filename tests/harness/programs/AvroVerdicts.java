import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import org.apache.avro.Schema;
import org.apache.avro.SchemaCompatibility;

/** For each line of {reader, writer, dependencies}, prints what Avro makes of the two schemas. */
public class AvroVerdicts {
    public static void main(String[] arguments) throws Exception {
        ObjectMapper json = new ObjectMapper();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var output = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (String line; (line = input.readLine()) != null; ) {
            JsonNode pair = json.readTree(line);
            ObjectNode verdict = json.createObjectNode();
            Schema reader = parse(pair, "reader", verdict), writer = parse(pair, "writer", verdict);
            if (reader != null && writer != null) {
                try {
                    var result = SchemaCompatibility.checkReaderWriterCompatibility(reader, writer);
                    verdict.put("compatible", result.getType().name().equals("COMPATIBLE"));
                } catch (RuntimeException ambiguousAliases) {
                    verdict.put("compatible", false);
                }
            }
            output.println(verdict);
        }
    }

    @SuppressWarnings("deprecation")
    static Schema parse(JsonNode pair, String side, ObjectNode verdict) {
        try {
            Schema.Parser parser = new Schema.Parser();
            List<Schema> references = new ArrayList<>();
            pair.get("dependencies").forEach(text -> references.add(parser.parse(text.asText())));
            Schema schema = parser.parse(pair.get(side).asText());
            verdict.put(side, schema.toString(references, false));
            return schema;
        } catch (RuntimeException | StackOverflowError refusal) {
            verdict.put(side + "Error", refusal.toString());
            return null;
        }
    }
}
