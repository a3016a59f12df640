// Work for javac: generics, lambdas and streams.
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

public class Words {
	public static void main(String[] arguments) {
		LongStream.iterate(1, seed -> seed * 48271 % 2147483647).limit(100000)
			.mapToObj(seed -> Long.toString(seed % 50000, 36))
			.collect(Collectors.groupingBy(word -> word, Collectors.counting())).entrySet().stream()
			.sorted(Map.Entry.<String, Long>comparingByValue().reversed().thenComparing(Map.Entry.comparingByKey()))
			.limit(3).forEach(System.out::println);
	}
}
