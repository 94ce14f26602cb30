import java.io.*;
import java.util.*;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.json.JsonConverter;

/** Reads each line with Kafka's JsonConverter and writes it again, then as Java prints it. */
public class Reconvert {
    public static void main(String[] args) throws IOException {
        JsonConverter converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", args[0], "decimal.format", args[1]), false);
        PrintStream out = new PrintStream(System.out, true, "UTF-8");
        for (String line : new String(System.in.readAllBytes(), "UTF-8").split("\n")) {
            SchemaAndValue read = converter.toConnectData("t", line.getBytes("UTF-8"));
            out.println(new String(converter.fromConnectData("t", read.schema(), read.value()), "UTF-8"));
            out.println(String.valueOf(read.value()).replace("\n", " "));
        }
    }
}
